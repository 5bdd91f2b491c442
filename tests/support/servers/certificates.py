"""TLS certificates for servers and clients on loopback."""

import ssl
import subprocess

from tests.support.programs import program


def certificate(folder, name, signer=None):
    """Writes NAME.pem and NAME.key, and returns them as the keys of `tls`.

    It is its own authority, unless `signer` names one in the folder. Like an older cluster's, it does not
    state its key's usage.
    """
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name = req\n")
    words = "req -x509 -config openssl.cnf -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    words += f" -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
    words += (
        f" -CA {signer}.pem -CAkey {signer}.key" if signer else " -addext basicConstraints=critical,CA:TRUE"
    )
    subprocess.run([program("openssl"), *words.split()], cwd=folder, check=True, capture_output=True)
    return {"cert_file": f"{name}.pem", "key_file": f"{name}.key"}


def server_context(folder, name, signer=None):
    """What a server needs to show a new certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*(folder / file for file in certificate(folder, name, signer).values()))
    return context
