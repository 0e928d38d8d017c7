# make dist builds the same program into an image without Docker. This file is for those who prefer docker build.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY main.go ./
COPY api api
COPY controllers controllers
COPY internal internal
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /hangar .

FROM gcr.io/distroless/static:nonroot
COPY --from=build /hangar /hangar
USER 65532:65532
ENTRYPOINT ["/hangar"]
