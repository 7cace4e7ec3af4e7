version: 1
vars:
  path: /etc/motd
steps:
  motd:
    uses: ./motd.wasm
    with:
      path: ${{ vars.path }}
      template: |
        $HOSTNAME runs $PRETTY_NAME.
    allow:
      read: [/etc/os-release]
      write: ["${{ vars.path }}"]
