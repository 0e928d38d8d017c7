# make dist builds the same image without Docker. This file is for those who prefer docker build.
# The files of both come from hack/release.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
# Without it, the version comes from git.
ARG VERSION
RUN go run ./hack/dist -version=$VERSION -arch=$TARGETARCH -layer=/layer.tar && mkdir /rootfs && tar --extract --preserve-permissions --file=/layer.tar --directory=/rootfs

FROM scratch
COPY --from=build /rootfs /
USER 65532:65532
ENTRYPOINT ["/hangar"]
