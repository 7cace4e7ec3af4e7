version: 1
secrets:
  token: {env: ACME_TOKEN}
steps:
  agent:
    uses: ./acme-agent.wasm
    with:
      version: 4.2.0
      sha256: b6cab409bb5987e08917b3c7796c6b895dc7a7f1ae83c420c2d2aefe750bc7dd
      token: ${{ secrets.token }}
    allow:
      write: [/opt/acme]
      run: [[/opt/acme/bin/agent, --config, /opt/acme/agent.json]]
      service: [acme-agent]
      http: ["GET https://dl.acme.example/agent/", "GET http://127.0.0.1:9109/status"]
      network: true
