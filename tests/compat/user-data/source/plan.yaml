version: 1
include: [common.yaml]
vars: {role: worker}
steps:
  role:
    uses: files
    with: {files: [{path: /srv/role, content: "${{ vars.role }}"}]}
