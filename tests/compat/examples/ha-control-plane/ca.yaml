# Makes what the three masters must share. Run it once, on any machine: `bootwright run ca.yaml`.
version: 1

steps:
  ca:
    uses: pki
    with: {dir: ca, node-name: localhost}
