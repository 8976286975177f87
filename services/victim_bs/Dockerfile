FROM python:3.11-slim
ENV ORT_DISABLE_TELEMETRY=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONPATH=/app PYTHONUNBUFFERED=1
COPY constraints.txt /build/
COPY services/victim_bs/requirements.txt /build/
RUN pip install --quiet --constraint /build/constraints.txt --requirement /build/requirements.txt
COPY shared/spoofcell /app/spoofcell
COPY services/victim_bs/spoofcell_victim /app/spoofcell_victim
RUN chmod -R a+rX /app && python -m compileall -q /app && install -d -o 10001 -g 10001 /data /token
USER 10001:10001
ENV SPOOFCELL_HOST=0.0.0.0 SPOOFCELL_DATA_DIR=/data SPOOFCELL_TOKEN_FILE=/token/operator-token
HEALTHCHECK --interval=3s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/v2/health/ready'); exit(c.getresponse().status != 200)"]
CMD ["python", "-m", "spoofcell_victim"]
