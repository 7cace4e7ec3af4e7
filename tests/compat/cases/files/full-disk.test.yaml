# The second file does not fit, so the first is not replaced either.
version: 1
plan:
  steps:
    config:
      uses: files
      with:
        files:
          - {path: /srv/a, content: new}
          - {path: /srv/b, content: more than ten bytes}
free-space: {/srv: 10}
files: {/srv/a: old}
expect:
  status: failed
  steps: {config: {error: No space left on device}}
  files: {/srv/a: old, /srv/b: {absent: true}}
