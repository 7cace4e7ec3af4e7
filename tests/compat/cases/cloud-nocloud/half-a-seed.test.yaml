# A seed that lacks a file is an error, and not a machine without one.
version: 1
plan:
  steps:
    cloud: {uses: cloud-nocloud}
files: {/var/lib/cloud/seed/nocloud/user-data: hello}
expect:
  status: failed
  steps: {cloud: {error: it has user-data but no meta-data}}
