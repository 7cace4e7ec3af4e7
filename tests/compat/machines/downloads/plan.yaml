version: 1
steps:
  tree:
    uses: download
    with: {urls: /srv/app.tar.gz, hash: none, to: /srv/app, extract: true}
  file:
    uses: download
    with:
      urls: http://127.0.0.1:8080/tool
      hash: sha256:67948dd9afd6afe5043b0029d5aa7cf0f8b2824baf16f4f097d40d830edb686d
      to: /srv/tool
      mode: 0755
