# cpu: every command. cuda: the same on a GPU. serving: `worker` and `serve` on a CPU, without torch.
ARG DEVICE=cpu

FROM python:3.14-slim-trixie AS cpu

FROM cpu AS serving

# torch's wheels bring the CUDA libraries. Triton compiles its launchers when a model is loaded.
FROM cpu AS cuda
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not run ldconfig.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib
ENV PATH=$PATH:/usr/local/nvidia/bin

FROM cpu AS build
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt uv
ARG DEVICE
ARG EXTRAS=s3,msk
RUN --mount=type=cache,target=/root/.cache/uv \
    UV_LINK_MODE=copy sh deploy/install.sh /opt/slugline "$DEVICE" "$EXTRAS"

FROM ${DEVICE}
# A new volume takes its owner from the directory that it is mounted on.
RUN groupadd --gid 10001 slugline \
    && useradd --uid 10001 --gid 10001 --create-home slugline \
    && install -d -o slugline -g slugline /srv/slugline
COPY --from=build /opt/slugline /opt/slugline
ENV PATH=/opt/slugline/bin:$PATH
ENV HOME=/home/slugline
ENV SLUGLINE_STORE__URL=/srv/slugline
ENV SLUGLINE_WORKER__HTTP_HOST=0.0.0.0
ENV SLUGLINE_WORKER__HTTP_PORT=9400
ENV SLUGLINE_TRAINER__HTTP_HOST=0.0.0.0
ENV SLUGLINE_TRAINER__HTTP_PORT=9400
# On this address, each of these two refuses to start without authentication.
ENV SLUGLINE_SERVE__HOST=0.0.0.0
ENV SLUGLINE_CONSOLE__HOST=0.0.0.0
USER 10001:10001
WORKDIR /home/slugline
EXPOSE 9400 8000 8080
ENTRYPOINT ["slugline"]
CMD ["worker"]
