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
  - gocognit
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
          files: ["**/api/**", "**/controllers/**", "**/internal/**", "!**/internal/test/**", "!$test"]
          deny:
          - {pkg: k8s.io/kubernetes, desc: it is not a library}
          - {pkg: github.com/hangar-capi/hangar/e2e, desc: the product does not depend on its lab}
          - {pkg: github.com/hangar-capi/hangar/hack, desc: the product does not depend on its tools}
          - {pkg: github.com/hangar-capi/hangar/internal/test, desc: the product does not depend on its tests}
        layers:
          files: ["**/internal/**", "!**/internal/test/**", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/controllers, desc: imports point down}
          - {pkg: github.com/hangar-capi/hangar/internal/builtin, desc: only a controller calls an engine}
          - {pkg: github.com/hangar-capi/hangar/internal/conversion, desc: only a controller converts}
        kamaji:
          files: ["**/internal/**", "!**/internal/conversion/**", "!**/internal/test/**", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/internal/kamaji, desc: only a controller or a conversion calls this engine}
        pure:
          files: ["**/internal/plane/*.go", "**/internal/pki/*.go", "**/internal/args/*.go", "**/internal/podspec/*.go", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/internal, desc: these are the bottom layer}
          - {pkg: sigs.k8s.io/controller-runtime, desc: they do no I/O}
        rules:
          files: ["**/internal/lifecycle/*.go", "**/internal/scale/*.go", "**/internal/status/*.go", "**/internal/quota/*.go", "**/internal/pool/*.go", "!$test"]
          deny:
          - {pkg: github.com/hangar-capi/hangar/internal/kube, desc: they do no I/O}
          - {pkg: sigs.k8s.io/controller-runtime, desc: they do no I/O}
    gocognit:
      min-complexity: 25
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega]
  exclusions:
    rules:
    # A test is a story, and may be long.
    - {path: (_test\.go|^e2e/|^internal/test/), linters: [gocognit]}
    # Ginkgo and Gomega are made to be imported with a dot.
    - {path: _test\.go, linters: [revive], text: dot-imports}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
