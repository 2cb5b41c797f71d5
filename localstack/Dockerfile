# The CLI, the zips and the poller. Building here serves hosts that are not Linux as well.
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv
COPY . /frazil
RUN --mount=type=cache,target=/frazil/target --mount=type=cache,target=/usr/local/cargo/registry \
    /frazil/scripts/package-functions --host && mv /frazil/dist/* /functions && cp /frazil/target/release/frazil /usr/local/bin/

FROM python:3.12-slim-bookworm
RUN pip install --no-cache-dir boto3==1.43.106 confluent-kafka==2.16.2 requests==2.34.2
COPY --from=build /usr/local/bin/frazil /usr/local/bin/
COPY --from=build /functions /functions
COPY localstack /frazil/localstack
ENV FRAZIL_BIN=/usr/local/bin/frazil FRAZIL_FUNCTIONS=/functions PYTHONPATH=/frazil/localstack PYTHONUNBUFFERED=1 \
    AWS_EC2_METADATA_DISABLED=true
