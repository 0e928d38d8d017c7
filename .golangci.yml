version: "2"
run:
  build-tags: [e2e]
  timeout: 20m
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - durationcheck
  - errorlint
  - gocritic
  - intrange
  - misspell
  - nolintlint
  - revive
  - unconvert
  - usestdlibvars
  - wastedassign
  settings:
    depguard:
      rules:
        product:
          files: ["**/api/**", "**/controllers/**", "**/internal/**", "!$test"]
          deny:
          - {pkg: k8s.io/kubernetes, desc: it is not a library}
          - {pkg: github.com/hangar-capi/hangar/e2e, desc: the product does not depend on its lab}
          - {pkg: github.com/hangar-capi/hangar/hack, desc: the product does not depend on its tools}
        layers:
          files: ["**/internal/**", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/controllers, desc: imports point down}
        pure:
          files: ["**/internal/plane/*.go", "**/internal/pki/*.go", "**/internal/args/*.go", "**/internal/podspec/*.go", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/internal, desc: these are the bottom layer}
          - {pkg: sigs.k8s.io/controller-runtime, desc: they do no I/O}
        steps:
          files: ["**/internal/**", "!**/internal/engine/**", "!**/internal/backup/**", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/internal/engine, desc: imports point down}
          - {pkg: github.com/hangar-capi/hangar/internal/backup, desc: imports point down}
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega]
  exclusions:
    rules:
    # Ginkgo and Gomega are made to be imported with a dot.
    - {path: _test\.go, linters: [revive], text: dot-imports}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
