steps:
  motd:
    uses: files
    with: {files: [{path: /srv/motd, from: motd.txt}]}
