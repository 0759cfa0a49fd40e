"""A throwaway certificate authority, made with the openssl program."""

import shutil
import ssl
import subprocess

from support.services import unavailable


class Authority:
    """`certificate` is the path of its own certificate."""

    def __init__(self, folder):
        if not shutil.which("openssl"):
            unavailable("openssl is not on PATH")
        self._folder = folder
        self.certificate, self._key = self._make(
            folder.name, ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"]
        )

    def issue(self, name, subject="IP:127.0.0.1"):
        """The paths of a certificate and its key, for a server or a client."""
        extensions = [
            "basicConstraints=critical,CA:FALSE",
            "extendedKeyUsage=serverAuth,clientAuth",
            f"subjectAltName={subject}",
        ]
        return self._make(name, extensions, "-CA", self.certificate, "-CAkey", self._key)

    def context(self, identity=None):
        """For a Python client that trusts only this authority."""
        context = ssl.create_default_context(cafile=self.certificate)
        if identity:
            context.load_cert_chain(*identity)
        return context

    def _make(self, name, extensions, *signer):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-config", "/dev/null", "-subj", f"/CN={name}", "-days", "2", *signer]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += [word for extension in extensions for word in ("-addext", extension)]
        subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
        return certificate, key
