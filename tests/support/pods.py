"""Runs the pods of a Kubernetes workload as local processes, each on a loopback address of its own."""

import random
import re
import socket
import subprocess

import pytest

from support.cli import BINARY
from support.environment import environment
from support.probes import get
from support.services import find


class Pod:
    def __init__(self, name, ip, spec, folder):
        self.name, self.ip, self.spec, self.folder = name, ip, spec, folder
        [self.container] = spec["containers"]
        self.process = None

    def url(self, port_name):
        [port] = [port["containerPort"] for port in self.container["ports"] if port["name"] == port_name]
        return f"http://{self.ip}:{port}"

    def passes(self, probe):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        request = self.container[probe]["httpGet"]
        try:
            return get(self.url(request["port"]) + request["path"])[0] == 200
        except OSError:
            return False


class Node:
    """Does a kubelet's part. `sources` holds the data of each ConfigMap and Secret, by name."""

    def __init__(self, folder, sources):
        self.folder, self.sources = folder, sources
        self.pods = []
        self._hosts = {}
        # The manifests fix the ports, so two test runs must differ in their addresses.
        self._network = "127.{}.{}".format(*random.SystemRandom().sample(range(1, 255), 2))
        with socket.socket() as probe:
            try:
                probe.bind((f"{self._network}.1", 0))
            except OSError:
                pytest.skip("this system has only one loopback address")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            if pod.process:
                pod.process.kill()
                pod.process.wait()

    def place(self, workload, replicas):
        """Gives pods their addresses, and a StatefulSet's pods their host names."""
        for index in range(replicas):
            name, ip = f"{workload['metadata']['name']}-{index}", f"{self._network}.{len(self.pods) + 1}"
            self.pods.append(Pod(name, ip, workload["spec"]["template"]["spec"], self.folder / name))
            if service := workload["spec"].get("serviceName"):
                self._hosts[f"{name}.{service}"] = ip
        return self.pods[-replicas:]

    def start(self, pod):
        self._mount(pod)
        variables = self._variables(pod)
        program = find(*pod.container["command"]) if "command" in pod.container else BINARY
        args = [self._localize(pod, _expand(arg, variables)) for arg in pod.container["args"]]
        env = environment({name: self._localize(pod, value) for name, value in variables.items()})
        with (pod.folder / "log").open("wb") as log:
            pod.process = subprocess.Popen([program, *args], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

    def _mount(self, pod):
        secrets = {volume["name"]: volume.get("secret") for volume in pod.spec.get("volumes", [])}
        for mount in pod.container["volumeMounts"]:
            folder = pod.folder / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            if secret := secrets.get(mount["name"]):
                for name, text in self.sources[secret["secretName"]].items():
                    (folder / name).write_text(text)

    def _variables(self, pod):
        variables = {}
        for source in pod.container.get("envFrom", []):
            [reference] = source.values()
            variables |= self.sources[reference["name"]]
        fields = {"metadata.name": pod.name, "status.podIP": pod.ip}
        for entry in pod.container["env"]:
            if "value" in entry:
                variables[entry["name"]] = _expand(entry["value"], variables)
            else:
                variables[entry["name"]] = fields[entry["valueFrom"]["fieldRef"]["fieldPath"]]
        return variables

    def _localize(self, pod, text):
        # An unknown host is an error here, so that nothing is ever looked up.
        hosts = self._hosts | {"0.0.0.0": pod.ip, pod.ip: pod.ip, "127.0.0.1": "127.0.0.1"}
        text = re.sub(r"(?:^|(?<=://))[\w.-]+(?=:\d)", lambda host: hosts[host[0]], text)
        mounts = "|".join(re.escape(mount["mountPath"]) for mount in pod.container["volumeMounts"])
        return re.sub(rf"(?:^|(?<==))(?:{mounts})\b", lambda path: f"{pod.folder}{path[0]}", text)


def _expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda reference: variables[reference[1]], text)
