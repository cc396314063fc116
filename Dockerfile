# The service. It runs its trials on the Docker daemon that it is given; compose.yaml shows how.
FROM python:3.12-slim
COPY . /tmp/source
RUN python3 -m venv /opt/skill-oracle \
    && /opt/skill-oracle/bin/pip install --no-cache-dir --constraint /tmp/source/requirements.lock /tmp/source \
    && rm -rf /tmp/source
ENV PATH=/opt/skill-oracle/bin:$PATH XDG_CACHE_HOME=/data SKILL_ORACLE_BACKEND=docker
VOLUME /data
WORKDIR /data
EXPOSE 50051
ENTRYPOINT ["skill-oracle"]
CMD ["serve"]
