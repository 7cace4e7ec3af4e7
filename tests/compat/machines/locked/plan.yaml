version: 1
steps:
  greet:
    uses: http://127.0.0.1:8080/compat.wasm
    allow: {write: [/srv/greeting]}
    with: {files: {/srv/greeting: hello}}
