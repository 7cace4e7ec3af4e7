# A reply without Google's header is not believed.
version: 1
plan:
  steps:
    cloud: {uses: cloud-gce}
files: {/sys/class/dmi/id/product_name: Google Compute Engine}
http:
  - {request: GET http://169.254.169.254/*, reply: {body: a captive portal}}
expect:
  status: failed
  steps: {cloud: {error: so another server gave it}}
