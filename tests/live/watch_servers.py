"""Real servers on loopback that a test can kill, and start again on the same port."""

import asyncio
import json
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import av
from paho.mqtt.client import CallbackAPIVersion, Client
from projects import free_port
from pymodbus.client import ModbusTcpClient
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice
from watch_scene import belt, until

STOP, BUZZER, FAULT, RUNNING = range(4)


class Plc:
    def __init__(self):
        self.port, self.requests, self._server = free_port(), 0, None
        self.clearings = 0  # writes of False to the stop coil
        self.answer = lambda data: data  # may garble the bytes of an answer
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        coils = {"stop_coil": STOP, "buzzer_coil": BUZZER, "fault_coil": FAULT}
        self.settings = {"host": "127.0.0.1", "port": self.port, "heartbeat_register": 0, **coils}

    def start(self):
        asyncio.run_coroutine_threadsafe(self._serve(), self._loop).result()
        self.client = ModbusTcpClient("127.0.0.1", port=self.port)

    def kill(self):
        if self._server:
            self.client.close()
            asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
            self._server = None

    def coil(self, address):
        return self.client.read_coils(address).bits[0]

    def heartbeat(self):
        return self.client.read_holding_registers(0).registers[0]

    def beats(self):
        before = self.heartbeat()
        return until(lambda: self.heartbeat() > before + 1)

    def stands_still(self):
        time.sleep(0.25)
        before = self.heartbeat()
        time.sleep(0.5)
        return self.heartbeat() == before

    async def _serve(self):
        bits = [[SimData(0, values=[False] * 16, datatype=DataType.BITS)] for _ in range(2)]
        words = [[SimData(0, count=8, values=0, datatype=DataType.REGISTERS)] for _ in range(2)]
        device = SimDevice(id=1, simdata=(*bits, *words))
        self._server = ModbusTcpServer(
            device, address=("127.0.0.1", self.port), trace_pdu=self._count, trace_packet=self._garble
        )
        await self._server.serve_forever(background=True)

    def _garble(self, sending, data):
        return self.answer(data) if sending else data

    def _count(self, sending, pdu):
        self.requests += not sending
        self.clearings += (
            not sending and pdu.function_code == 5 and (pdu.address, pdu.bits[0]) == (STOP, False)
        )
        return pdu


class Mosquitto:
    """Keeps sessions on disk, so that a subscriber misses nothing across a restart."""

    def __init__(self, program, folder):
        self.configuration = folder / "mosquitto.conf"
        self.port, self.received, self._folder = free_port(), [], folder
        self._command = [program, "-c", self.configuration]
        lines = [f"listener {self.port} 127.0.0.1", "allow_anonymous true", "user root", "persistence true"]
        self.configuration.write_text("\n".join([*lines, f"persistence_location {folder}/", ""]))
        self._client = Client(CallbackAPIVersion.VERSION2, "test", clean_session=False)
        self._client.on_connect = lambda client, *_: client.subscribe("flawline/#", qos=1)
        self._client.on_message = lambda _, __, m: self.received.append((m.topic, json.loads(m.payload)))

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        subscribed = threading.Event()
        self._client.on_subscribe = lambda *_: subscribed.set()
        until(self._connect)
        self._client.loop_start()
        assert subscribed.wait(10)

    def kill(self):
        self._client.disconnect()
        self._client.loop_stop()
        self._process.terminate()
        self._process.wait()

    def set_acl(self, rules):
        """Restarts the broker with `rules` for the user `line`. Anonymous clients may do anything."""
        self.kill()
        (self._folder / "acl").write_text(f"topic readwrite #\nuser line\n{rules}\n")
        if "acl_file" not in (text := self.configuration.read_text()):
            self.configuration.write_text(f"{text}acl_file {self._folder}/acl\n")
        self.start()

    def publish(self, topic, text):
        self._client.publish(topic, text, retain=True)

    def messages(self, topic):
        return [message for name, message in self.received if name == f"flawline/{topic}"]

    def _connect(self):
        with suppress(ConnectionRefusedError):
            return self._client.connect("127.0.0.1", self.port) == 0


class Camera:
    """Serves whatever `picture()` returns, at 25 frames a second, as MJPEG or MPEG-TS over HTTP."""

    def __init__(self, kind="mjpeg"):
        self.kind, self.port, self.picture, self._server = kind, free_port(), belt, None
        self.hung, self.pause, self.requests = False, 0.04, []
        self.url = f"http://127.0.0.1:{self.port}/live"

    def start(self):
        self._server = _serve(self.port, self._handle)

    def kill(self):
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def _handle(self, connection, address, server):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError, av.FFmpegError), connection.makefile("rb") as reader:
            self.requests.append(b"".join(iter(lambda: reader.readline().rstrip(), b"")).decode())
            connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
            muxer = "mpjpeg" if self.kind == "mjpeg" else "mpegts"
            self._stream(lambda: self._server is server, muxer, connection.sendall)

    def _stream(self, wanted, muxer, send):
        packets = []
        sink = SimpleNamespace(write=lambda data: packets.append(bytes(data)))
        with av.open(sink, "w", muxer, {"flush_packets": "1"}, buffer_size=1400) as container:
            if self.kind == "mjpeg":
                stream = container.add_stream("mjpeg", 25, {"qmax": "3"}, pix_fmt="yuvj420p")
            else:
                options = {"preset": "ultrafast", "tune": "zerolatency", "g": "12", "threads": "1"}
                stream = container.add_stream("libx264", 25, options)
            stream.height, stream.width = self.picture().shape
            due = time.monotonic()
            while wanted():
                if not self.hung:
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(self.picture(), "gray")))
                while packets:
                    send(packets.pop(0))
                due += self.pause
                time.sleep(max(0, due - time.monotonic()))


class RtspCamera(Camera):
    """The same pictures, through GStreamer's RTSP server."""

    PYTHON = "/usr/bin/python3"

    def __init__(self):
        super().__init__("rtsp")
        self.url = f"rtsp://127.0.0.1:{self.port}/live"

    def start(self):
        feed = free_port()
        command = [self.PYTHON, "-I", Path(__file__).with_name("rtsp_server.py"), str(self.port), str(feed)]
        self._server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert self._server.stdout.readline() == "ready\n"
        threading.Thread(target=self._feed, args=(self._server, feed), daemon=True).start()

    def kill(self):
        if server := self._server:
            self._server = None
            server.kill()
            server.communicate()

    def _feed(self, server, port):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:

            def send(packet):
                if not 200 <= packet[1] <= 204:  # RTCP
                    udp.sendto(packet, ("127.0.0.1", port))

            self._stream(lambda: self._server is server, "rtp", send)


class Relay:
    """A link to a port on loopback, which a test can cut, leave half open, or make lose RTP packets."""

    def __init__(self, target, *, rtsp=False):
        self.port, self._target, self._rtsp = free_port(), target, rtsp
        self.cut = False  # nothing gets through, and neither end is told
        self.refusing = False
        self.intercept = lambda data: None  # may return a reply to a client's data, which then ends the link
        self.loses = lambda packet: False  # asked for each RTP packet
        self.connections, self._links, self._orphans = 0, [], []

    def start(self):
        self._server = _serve(self.port, self._handle)

    def kill(self):
        self._server.shutdown()
        self._server.server_close()
        self.refuse(True)

    def refuse(self, refusing):
        """Hang up on everyone, as a host does whose server is down."""
        self.refusing = refusing
        for link in self._links if refusing else ():
            for end in link:
                _hang_up(end)

    def half_open(self):
        """The clients learn that the link is gone, and the server does not."""
        for client, server in self._links:
            self._orphans.append(server)
            _hang_up(client)

    def end_orphans(self):
        """The server finds out at last."""
        for server in self._orphans:
            _hang_up(server)

    def _handle(self, client, *_):
        with suppress(OSError):
            server = socket.create_connection(("127.0.0.1", self._target))
            self._links.append((client, server))
            self.connections += 1
            if self.refusing:
                return _hang_up(server)
            read_requests = partial(self._read_requests, client)
            threading.Thread(target=self._pump, args=(client, server, read_requests), daemon=True).start()
            self._pump(server, client, self._interleaved if self._rtsp else _chunks)

    def _read_requests(self, client, reader):
        for data in _chunks(reader):
            if (reply := self.intercept(data)) is not None:
                client.sendall(reply)
                return
            yield data

    def _pump(self, source, sink, pieces):
        with suppress(OSError), source.makefile("rb") as reader:
            for piece in pieces(reader):
                if not self.cut:
                    sink.sendall(piece)
        if sink not in self._orphans:
            _hang_up(sink)

    def _interleaved(self, reader):
        """Over TCP, each RTP packet is `$`, a channel and a length; the rest is RTSP's own text."""
        while first := reader.read(1):
            if first != b"$":
                yield first + reader.readline()
                continue
            head = reader.read(3)
            packet = reader.read(int.from_bytes(head[1:]))
            if head[:1] != b"\0" or not self.loses(packet):
                yield first + head + packet


def _chunks(reader):
    return iter(reader.read1, b"")


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _serve(port, handle):
    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True

    server = Server(("127.0.0.1", port), handle)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    return server
