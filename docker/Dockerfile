# One torch build. runner/builds/context.py writes the folders that are copied in.
# Written for the classic builder, which is the only one that the Docker SDK speaks.
ARG PARENT
FROM ${PARENT}
RUN command -v python3 || (apt-get update && apt-get install -y --no-install-recommends \
      python3 python3-venv ca-certificates && rm -rf /var/lib/apt/lists/*)
COPY tools /opt/torch-ab/tools
COPY torch /opt/torch-ab/torch
RUN python3 /opt/torch-ab/tools/install.py --in-image /opt/venv /opt/torch-ab/torch
COPY toolchain /opt/torch-ab/toolchain
RUN python3 /opt/torch-ab/tools/install.py --in-image /opt/venv /opt/torch-ab/toolchain
COPY packages /opt/torch-ab/packages
RUN python3 /opt/torch-ab/tools/install.py --in-image /opt/venv /opt/torch-ab/packages
ENV PATH=/opt/venv/bin:$PATH
