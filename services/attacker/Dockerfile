FROM python:3.11-slim
ENV ORT_DISABLE_TELEMETRY=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONPATH=/app PYTHONUNBUFFERED=1
COPY constraints.txt scripts/install-torch.sh /build/
RUN sh /build/install-torch.sh python /build/constraints.txt
COPY services/attacker/requirements.txt /build/
RUN pip install --quiet --constraint /build/constraints.txt --requirement /build/requirements.txt
COPY shared/spoofcell /app/spoofcell
COPY services/attacker/spoofcell_attacker /app/spoofcell_attacker
RUN chmod -R a+rX /app && python -m compileall -q /app && useradd --uid 10002 attacker && install -d -o attacker /data
USER 10002
ENV SPOOFCELL_HOST=0.0.0.0 SPOOFCELL_DATA_DIR=/data
HEALTHCHECK --interval=3s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8002); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
CMD ["python", "-m", "spoofcell_attacker"]
