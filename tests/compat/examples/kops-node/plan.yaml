# A kops worker on AWS. `bootwright import kops` makes a plan like this from a cluster's own user-data.
version: 1
vars:
  mirror: https://artifacts.k8s.io/binaries/kops
  kops: 1.34.1
  cluster: demo.example.com
  state: s3://demo-kops-state
  group: nodes
  region: eu-west-1
steps:
  nodeup:
    uses: nodeup
    with:
      # With no `hash`, it is read from URL.sha256. Pin one for each architecture in production.
      urls:
        amd64: ${{ vars.mirror }}/${{ vars.kops }}/linux/amd64/nodeup
        arm64: ${{ vars.mirror }}/${{ vars.kops }}/linux/arm64/nodeup
      env:
        AWS_REGION: ${{ vars.region }}
      sysctl:
        net.ipv4.tcp_rmem: 4096 87380 16777216
      conf:
        # Replace this with your cluster's: kops adds values that only it knows, such as NodeupConfigHash.
        kube_env.yaml: |
          CloudProvider: aws
          ClusterName: ${{ vars.cluster }}
          ConfigBase: ${{ vars.state }}/${{ vars.cluster }}
          InstanceGroupName: ${{ vars.group }}
          InstanceGroupRole: Node
    timeout: 30m
