"""deploy/kubernetes, as far as it can be checked without a cluster."""

import http.client
import os
import re
import socket
import subprocess
import sys

import kubernetes_validate
import pyarrow.parquet as pq
import pytest
import yaml
from harness import COMMAND, ROOT, Master, run, started
from kubeflow.training import models
from kubeflow_trainer_api import models as trainer_models
from mapping import write_corpus

FOLDER = ROOT / "deploy" / "kubernetes"
VERSIONS = ["1.28", "1.36"]
SCALARS = {"str": str, "int": int, "bool": bool}


def manifest(kind):
    files = [yaml.safe_load_all(path.read_text()) for path in FOLDER.glob("*.yaml")]
    [found] = [item for file in files for item in file if item["kind"] == kind]
    return found


def master_pod():
    return manifest("StatefulSet")["spec"]["template"]


def worker_pod():
    return manifest("PyTorchJob")["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]


def node_pod():
    [job] = manifest("TrainingRuntime")["spec"]["template"]["spec"]["replicatedJobs"]
    return job["template"]["spec"]["template"]


CLIENT_PODS = [worker_pod(), node_pod(), manifest("Job")["spec"]["template"]]


def check_schema(resource):
    for version in VERSIONS:
        kubernetes_validate.validate(resource, version, strict=True)


def check_model(value, kind):
    """The SDK's models are generated from the operator's schema."""
    if kind in SCALARS:
        assert type(value) is SCALARS[kind], f"{value!r} is no {kind}"
    elif kind == "V1ObjectMeta":
        check_schema({"apiVersion": "v1", "kind": "PodTemplate", "metadata": value})
    elif kind == "V1PodTemplateSpec":
        check_schema({"apiVersion": "v1", "kind": "PodTemplate", "template": value})
    elif mapping := re.fullmatch(r"dict\(str, (\w+)\)", kind):
        for item in value.values():
            check_model(item, mapping[1])
    else:
        model = getattr(models, kind)
        fields = {key: model.openapi_types[name] for name, key in model.attribute_map.items()}
        for key, item in value.items():
            assert key in fields, f"{kind} has no field {key}"
            check_model(item, fields[key])


@pytest.mark.parametrize("kind", ["Service", "StatefulSet", "PodDisruptionBudget", "Job"])
def test_the_resources_fit_the_schemas(kind):
    resource = manifest(kind)
    check_schema(resource)
    resource["spec"]["misspelt"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        check_schema(resource)


def test_the_job_fits_kubeflows_models():
    job = manifest("PyTorchJob")
    check_model(job, "KubeflowOrgV1PyTorchJob")
    job["spec"]["elasticPolicy"]["misspelt"] = 1
    with pytest.raises(AssertionError, match="misspelt"):
        check_model(job, "KubeflowOrgV1PyTorchJob")


def leaves(value, path=()):
    if not isinstance(value, dict | list) or not value:
        return {path}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


@pytest.mark.parametrize("kind", ["TrainJob", "TrainingRuntime"])
def test_the_train_job_fits_kubeflow_trainers_models(kind):
    """The models check types, and silently drop the fields that they do not know."""
    model, resource = getattr(trainer_models, f"TrainerV1alpha1{kind}"), manifest(kind)
    resource["spec"]["misspelt"] = 1
    assert leaves(resource) - leaves(model.from_dict(resource).to_dict()) == {("spec", "misspelt")}


@pytest.mark.parametrize("pod", [master_pod(), *CLIENT_PODS])
def test_the_pods_meet_the_restricted_security_standard(pod):
    check_schema({"apiVersion": "v1", "kind": "PodTemplate", "template": pod})
    spec = pod["spec"]
    assert not spec.keys() & {"hostNetwork", "hostPID", "hostIPC", "initContainers"}
    assert all(volume.keys() == {"name", "persistentVolumeClaim"} for volume in spec["volumes"])
    for container in spec["containers"]:
        context = spec["securityContext"] | container["securityContext"]
        assert context["runAsNonRoot"] and context["runAsUser"] > 0
        assert context["seccompProfile"] == {"type": "RuntimeDefault"}
        assert context["allowPrivilegeEscalation"] is False
        assert context["capabilities"] == {"drop": ["ALL"]}
        assert not context.keys() & {"privileged", "procMount", "seLinuxOptions", "sysctls"}
        assert not any("hostPort" in port for port in container.get("ports", []))


@pytest.mark.parametrize("pod", CLIENT_PODS)
def test_the_workers_can_find_the_masters_and_the_files(pod):
    masters, service = manifest("StatefulSet"), manifest("Service")
    assert service["spec"]["selector"].items() <= master_pod()["metadata"]["labels"].items()
    assert masters["spec"]["serviceName"] == service["metadata"]["name"]
    [master], [worker] = master_pod()["spec"]["containers"], pod["spec"]["containers"]
    domain = f"{service['metadata']['name']}:{master['ports'][0]['containerPort']}"
    pods = [f"{masters['metadata']['name']}-{n}" for n in range(masters["spec"]["replicas"])]
    variables = {variable["name"]: variable for variable in worker["env"]}
    assert variables["CROUPIER_ADDR"]["value"].split(",") == [f"{pod}.{domain}" for pod in pods]
    assert variables["CROUPIER_TOKEN"] in master["env"]
    for container in (master, worker):
        assert f"--data-root={container['volumeMounts'][0]['mountPath']}" in master["args"]


def test_a_master_starts_with_its_arguments_and_answers_its_probes(tmp_path):
    [container] = master_pod()["spec"]["containers"]
    with socket.socket() as absent_etcd:
        absent_etcd.bind(("127.0.0.1", 0))
        local = {
            "--listen": "127.0.0.1:0",
            "--etcd": f"http://127.0.0.1:{absent_etcd.getsockname()[1]}",
            "--data-root": tmp_path,
        }
        command = [*COMMAND, container["args"][0]]
        for flag, value in (argument.split("=") for argument in container["args"][1:]):
            command += [flag, local.get(flag, re.sub(r"\$\(\w+\)", "name", value))]
        environment = {**os.environ, "CROUPIER_TOKEN": "secret"}
        with started(command, env=environment, stdout=subprocess.PIPE) as master:
            address = master.stdout.readline().strip()
            for probe, status in [("livenessProbe", 200), ("readinessProbe", 503)]:
                connection = http.client.HTTPConnection(address)
                connection.request("GET", container[probe]["httpGet"]["path"])
                assert connection.getresponse().status == status
                connection.close()


def test_a_worker_trains_with_its_command(tmp_path, monkeypatch):
    [container] = worker_pod()["spec"]["containers"]
    spec = manifest("PyTorchJob")["spec"]
    policy = spec["elasticPolicy"]
    assert manifest("TrainJob")["spec"]["trainer"]["command"] == container["command"]
    monkeypatch.setenv("CROUPIER_TOKEN", "secret")
    run([sys.executable, ROOT / "examples/digits.py", tmp_path / "digits"])
    with Master(tmp_path, "--data-root", tmp_path) as master:
        variables = {item["name"]: item["value"] for item in container["env"] if "value" in item}
        variables |= {
            "CROUPIER_ADDR": master.addr,
            # As the operator sets them, but on loopback and with a short wait for further workers.
            "PET_NNODES": f"{policy['minReplicas']}:{policy['maxReplicas']}",
            "PET_NPROC_PER_NODE": spec["nprocPerNode"],
            "PET_RDZV_BACKEND": policy["rdzvBackend"],
            "PET_RDZV_ENDPOINT": "127.0.0.1:0",
            "PET_RDZV_CONF": "last_call_timeout=1",
            "PET_LOCAL_ADDR": "127.0.0.1",
        }
        launcher, *arguments = container["command"]
        assert launcher == "torchrun"
        arguments = [argument.replace("/data", str(tmp_path)) for argument in arguments]
        command = [sys.executable, "-m", "torch.distributed.run", *arguments, "--epochs=2"]
        assert "epoch 1: " in run(command, env=os.environ | variables, cwd=ROOT)


def test_the_pods_of_the_map_job_share_its_work(tmp_path, monkeypatch):
    [container] = manifest("Job")["spec"]["template"]["spec"]["containers"]
    write_corpus(tmp_path / "corpus", 600)
    monkeypatch.setenv("CROUPIER_TOKEN", "secret")
    with Master(tmp_path, "--data-root", tmp_path) as master:
        monkeypatch.setenv("CROUPIER_ADDR", master.addr)
        arguments = [it.replace("/data", str(tmp_path)) for it in container["command"][1:]]
        command = [sys.executable, *arguments]
        with started(command, cwd=ROOT) as first:
            assert "600 vectors" in run(command, cwd=ROOT)
            assert first.wait() == 0
    assert pq.read_table(tmp_path / "vectors").num_rows == 600
