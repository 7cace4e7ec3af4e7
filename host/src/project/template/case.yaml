version: 1
plan: plan.yaml
vars:
  path: /srv/greeting.txt
expect:
  files:
    /srv/greeting.txt: "Hello, world!\n"
  steps:
    PLUGIN-NAME:
      status: changed
      outputs: {greeting: "Hello, world!"}
