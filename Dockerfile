# The image for pipeline/kubeflow.py, and for Ray workers.
FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends git && rm -rf /var/lib/apt/lists/*
RUN pip install --no-cache-dir uv
COPY . /opt/flawline
RUN uv sync --project /opt/flawline --frozen --no-cache --no-dev --no-editable --all-extras
ENV PATH="/opt/flawline/.venv/bin:$PATH"
WORKDIR /project
