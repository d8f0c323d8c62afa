// Talking to `flawline review`. A failure is thrown, and main.js shows it.

export function get(name, query = {}) {
  return request(`/api/${name}?${new URLSearchParams(query)}`);
}

export function post(name, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return request(`/api/${name}`, { method: "POST", headers, body: JSON.stringify(body) });
}

async function request(address, options) {
  const reply = await fetch(address, options).catch(() => {
    const lost = options ? "That was not saved. " : "";
    throw new Error(`${lost}Flawline does not answer: is flawline review still running?`);
  });
  if (reply.ok) return reply.json();
  const fault = await reply.json().catch(() => ({}));
  throw new Error(fault.error ?? `That failed (${reply.status}). The terminal says why.`);
}
