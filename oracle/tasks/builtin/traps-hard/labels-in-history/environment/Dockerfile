ARG BASE=skill-oracle-world
FROM ${BASE}
USER root
COPY setup.sh /tmp/setup.sh
RUN bash -e /tmp/setup.sh && rm /tmp/setup.sh
WORKDIR /workspace
