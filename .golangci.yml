version: "2"

run:
  build-tags: [lab, benchmark]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - lll
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    lll:
      line-length: 120
      tab-width: 4
    depguard:
      rules:
        pure:
          files:
            - "**/orchestrator/internal/store/*"
            - "**/orchestrator/internal/state/*"
            - "**/orchestrator/internal/userdata/*"
            - "**/orchestrator/internal/plan/*"
            - "**/orchestrator/internal/planner/*"
            - "!$test"
          deny:
            - { pkg: context, desc: a pure package does no I/O }
            - { pkg: net/http, desc: a pure package does no I/O }
            - { pkg: os, desc: a pure package does no I/O }
            - { pkg: github.com/flotilla/flotilla/orchestrator/internal/cache, desc: a pure package does no I/O }
            - { pkg: github.com/flotilla/flotilla/orchestrator/internal/doapi, desc: a pure package does no I/O }
            - { pkg: github.com/flotilla/flotilla/orchestrator/internal/executor, desc: a pure package does no I/O }
            - { pkg: github.com/flotilla/flotilla/orchestrator/internal/lock, desc: a pure package does no I/O }
            - { pkg: github.com/flotilla/flotilla/orchestrator/internal/probe, desc: a pure package does no I/O }
        executor:
          files: ["**/orchestrator/internal/executor/*"]
          deny:
            - { pkg: github.com/flotilla/flotilla/orchestrator/internal/planner, desc: the executor is never told the goal }
        library:
          files: ["**/orchestrator/**", "**/cloudinit/**", "!$test"]
          deny:
            - { pkg: github.com/flotilla/flotilla/internal/simulator, desc: the library does not depend on the simulator }
            - { pkg: github.com/flotilla/flotilla/simulator, desc: the library does not depend on the simulator }
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/flotilla/flotilla]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
