# One torch build. runner/environments/steps.py writes the folders that are copied in.
# Written for the classic builder, which is the only one that the Docker SDK speaks.
# That builder can take seconds for any line that follows a large layer, so few do.
ARG PARENT
FROM ${PARENT}
RUN command -v python3 || (apt-get update && apt-get install -y --no-install-recommends \
      python3 python3-venv ca-certificates && rm -rf /var/lib/apt/lists/*)
ENV PATH=/opt/venv/bin:$PATH
COPY tools /opt/torch-ab/tools
COPY shared /opt/torch-ab/shared
RUN python3 /opt/torch-ab/tools/install.py --in-image /opt/venv /opt/torch-ab/shared
COPY packages /opt/torch-ab/packages
RUN python3 /opt/torch-ab/tools/install.py --in-image /opt/venv /opt/torch-ab/packages
