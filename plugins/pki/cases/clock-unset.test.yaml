# With the clock at 1970 the step waits, and writes nothing.
version: 1
machine: {clock: "1970-01-01T00:00:00Z"}
plan:
  steps:
    pki: {uses: pki, timeout: 1m}
expect:
  status: failed
  steps: {pki: {error: waiting for the clock to be set}}
  files: {/etc/kubernetes: {absent: true}}
  takes-at-least: 1m
