# Directories, files and links, with their modes and owners. A file that exists keeps its mode.
version: 1
plan:
  steps:
    agent:
      uses: files
      with:
        directories: [{path: /etc/agent, mode: 0750, owner: agent}]
        files:
          - {path: /etc/agent/agent.conf, content: "level = info\n", mode: 0640, owner: agent}
          - {path: /etc/motd, content: Welcome}
        links: [{path: /etc/agent.conf, target: agent/agent.conf}]
users: [agent]
files:
  /etc/motd: {content: old, mode: 0664}
expect:
  files:
    /etc/agent: {mode: 0750, owner: agent}
    /etc/agent/agent.conf: {content: "level = info\n", mode: 0640, owner: agent}
    /etc/agent.conf: {link: agent/agent.conf}
    /etc/motd: {content: Welcome, mode: 0664}
