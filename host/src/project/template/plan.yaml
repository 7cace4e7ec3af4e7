version: 1
vars:
  path: greeting.txt
steps:
  PLUGIN-NAME:
    uses: ./PLUGIN-NAME.wasm
    with:
      path: ${{ vars.path }}
      name: world
    allow:
      write: ["${{ vars.path }}"]
