//! Configures and starts Kubernetes on a node.

use std::{fs, net::SocketAddr};

use anyhow::Result;
use rustix::process::Signal;
use serde_json::json;

use super::{
    Cluster, Network, image,
    node::{BRIDGE, Node},
};
use crate::Process;

pub(super) fn start(node: &Node) -> Result<Vec<Process>> {
    let Network { node: ip, pods, services, .. } = node.network;
    write_credentials(node)?;
    write_runtime_settings(node)?;
    let state = node.state().display();
    let spawn = |line: &str| {
        let mut words = line.split_whitespace();
        let program = words.next().unwrap_or_default();
        Process::start(program, node.command(program).args(words), Signal::KILL)
    };
    let kubectl = |args: &[&str]| node.run("kubectl", args).is_ok();

    let etcd = spawn("etcd --data-dir=etcd --unsafe-no-fsync")?;
    let mut containerd = spawn("containerd --config=containerd.toml")?;
    // The admission plugin is optional, but some distributions have it, and it asks for more rights.
    let mut api_server = spawn(&format!(
        "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address={ip}
         --service-cluster-ip-range={services} --kubelet-preferred-address-types=InternalIP
         --authorization-mode=RBAC --client-ca-file=ca.crt
         --enable-admission-plugins=OwnerReferencesPermissionEnforcement
         --tls-cert-file=server.crt --tls-private-key-file=server.key
         --kubelet-client-certificate=admin.crt --kubelet-client-key=admin.key
         --service-account-issuer=https://kubernetes.default.svc
         --service-account-key-file=server.crt --service-account-signing-key-file=server.key"
    ))?;
    containerd.await_ready(|| node.run("ctr", &["version"]).is_ok())?;
    image::import(node, Cluster::BUSYBOX, &[])?;
    api_server.await_ready(|| kubectl(&["get", "--raw=/readyz"]))?;

    let alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0";
    let scheduler = spawn(&format!("kube-scheduler {alone}"))?;
    let mut controllers = spawn(&format!(
        "kube-controller-manager {alone} --root-ca-file=ca.crt
         --service-account-private-key-file=server.key --flex-volume-plugin-dir={state}/plugins"
    ))?;
    let mut kubelet =
        spawn(&format!("kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --node-ip={ip}"))?;
    kubelet.await_ready(|| kubectl(&["wait", "--for=condition=Ready", "node/node"]))?;
    // A limit of 0 leaves the machine's connection tracking as it is.
    let proxy = spawn(&format!(
        "kube-proxy --kubeconfig=kubeconfig --cluster-cidr={pods}
         --conntrack-max-per-core=0 --oom-score-adj=0"
    ))?;
    let dns = spawn("coredns -conf Corefile")?;
    controllers.await_ready(|| kubectl(&["get", "serviceaccount/default"]))?;
    Ok(vec![etcd, containerd, api_server, scheduler, controllers, kubelet, proxy, dns])
}

/// Every component acts as the administrator.
fn write_credentials(node: &Node) -> Result<()> {
    let Network { node: ip, api_service, .. } = node.network;
    let signed = format!(
        "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE
         -addext subjectAltName=IP:{ip},IP:{api_service},DNS:kubernetes.default.svc"
    );
    for (name, subject, options) in [
        ("ca", "/CN=testbed", ""),
        ("server", "/CN=kubernetes", &signed),
        ("admin", "/O=system:masters/CN=admin", &signed),
    ] {
        let request = format!(
            "req -x509 -days 7 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256
             -subj {subject} -keyout {name}.key -out {name}.crt {options}"
        );
        node.run("openssl", &request.split_whitespace().collect::<Vec<_>>())?;
    }
    let url = format!("https://{}", SocketAddr::new(ip, 6443));
    let server = json!({"server": url, "certificate-authority": "ca.crt"});
    let user = json!({"client-certificate": "admin.crt", "client-key": "admin.key"});
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "testbed", "cluster": server}],
        "users": [{"name": "admin", "user": user}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "admin"}}],
        "current-context": "testbed",
    });
    Ok(fs::write(node.state().join("kubeconfig"), kubeconfig.to_string())?)
}

fn write_runtime_settings(node: &Node) -> Result<()> {
    let Network { node: ip, pods, .. } = node.network;
    let state = node.state();
    // Lowering an OOM score takes a capability that root lacks inside many containers.
    let containerd = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        disable_apparmor = true
        restrict_oom_score_adj = true
        sandbox_image = {:?}
        cni.bin_dir = {:?}
        cni.conf_dir = {state:?}"#,
        Cluster::BUSYBOX,
        node.programs.cni_plugins,
    );
    let addresses = json!({"type": "host-local", "subnet": pods});
    let network = json!({
        "cniVersion": "1.0.0",
        "name": "testbed",
        "plugins": [{"type": "bridge", "bridge": BRIDGE, "isDefaultGateway": true, "ipam": addresses}],
    });
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": "ca.crt"}},
        "clusterDNS": [ip],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "maxPods": 240,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "volumePluginDir": state.join("plugins"),
        // A nearly full disk must neither evict pods nor cost images that cannot be pulled again.
        "evictionHard": {"memory.available": "64Mi"},
        "imageGCHighThresholdPercent": 100,
        // How soon a changed Secret shows in a pod's files.
        "syncFrequency": "5s",
    });
    let dns =
        format!(". {{\nbind {ip}\nkubernetes cluster.local {{\nkubeconfig kubeconfig\n}}\n}}\n");
    for (file, contents) in [
        ("containerd.toml", containerd),
        ("00-network.conflist", network.to_string()),
        ("kubelet.yaml", kubelet.to_string()),
        ("Corefile", dns),
    ] {
        fs::write(state.join(file), contents)?;
    }
    Ok(())
}
