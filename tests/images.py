"""Container images, made of this host's files and of whatever a test wants in a layer."""
import functools
import gzip
import hashlib
import json
import platform
import subprocess
import tarfile

from archives import tar
from harness import need_program

HOST = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
OCI = "application/vnd.oci.image."
TIME = 1_600_000_000


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), TIME
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data="", **fields):
    return entry(name, data=data.encode() if isinstance(data, str) else data, **fields)


def folder(name, mode=0o755):
    return entry(name, tarfile.DIRTYPE, mode=mode)


def link(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, linkname=str(target))


def tar_of(path):
    return subprocess.check_output(["tar", "-c", "-C", path, "."])


def through(program):
    return lambda data: subprocess.check_output([need_program(program), "-1c"], input=data)


PACKERS = {"": bytes, "gzip": functools.partial(gzip.compress, compresslevel=1),
           "zstd": through("zstd"), "xz": through("xz")}


def digest(data, algorithm="sha256"):
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"


def config_of(layers, env=(), **fields):
    return json.dumps({"architecture": HOST, "os": "linux", "config": {"Env": list(env)},
                       "rootfs": {"type": "layers", "diff_ids": list(map(digest, layers))},
                       **fields}).encode()


def blob_path(descriptor):
    return "blobs/" + descriptor["digest"].replace(":", "/")


class Layout:
    """An OCI layout, as {name: bytes}. The methods that add a blob return its descriptor."""

    def __init__(self, algorithm="sha256"):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        self.algorithm = algorithm

    def blob(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        found = {"mediaType": OCI + kind, "digest": digest(data, self.algorithm), "size": len(data)}
        self.files[blob_path(found)] = data
        return found

    def image(self, *layers, packer="gzip", **config):
        kind = "layer.v1.tar" + (f"+{packer}" if packer else "")
        self.layers = [self.blob(kind, PACKERS[packer](layer)) for layer in layers]
        self.config = self.blob("config.v1+json", config_of(layers, **config))
        self.manifest = self.blob("manifest.v1+json", {"schemaVersion": 2, "config": self.config,
                                                       "layers": self.layers})
        return self.manifest

    def index(self, *descriptors):
        return self.blob("index.v1+json", {"schemaVersion": 2, "manifests": descriptors})

    def listing(self, *descriptors):
        self.files["index.json"] = json.dumps(
            {"schemaVersion": 2, "manifests": descriptors}).encode()
        return self

    def archive(self):
        return tar(*(file(name, data) for name, data in self.files.items()))

    def write(self, path):
        for name, data in self.files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
        return path


def tagged(descriptor, tag):
    return {**descriptor, "annotations": {"org.opencontainers.image.ref.name": tag}}


def built_for(descriptor, architecture, system="linux"):
    return {**descriptor, "platform": {"os": system, "architecture": architecture}}


def oci(*layers, **options):
    layout = Layout()
    return layout.listing(tagged(layout.image(*layers, **options), "latest"))


def docker_save(*layers, **config):
    """As Docker wrote it before version 25: a layer that comes again is a link to the first."""
    text = config_of(layers, **config)
    name = digest(text)[7:] + ".json"
    entries = [file(name, text)]
    for i, layer in enumerate(layers):
        first = layers.index(layer)
        entries += [folder(f"id{i}"), file(f"id{i}/layer.tar", layer) if first == i
                    else link(f"id{i}/layer.tar", f"../id{first}/layer.tar")]
    listed = [{"Config": name, "RepoTags": ["app:latest"],
               "Layers": [f"id{i}/layer.tar" for i in range(len(layers))]}]
    return tar(*entries, file("manifest.json", json.dumps(listed)))


def docker_25_save(*layers, **config):
    """An OCI layout that has Docker's own list too."""
    layout = Layout()
    layout.listing({**layout.image(*layers, packer="", **config), "annotations": {
        "io.containerd.image.name": "docker.io/library/app:latest",
        "org.opencontainers.image.ref.name": "latest"}})
    layout.files["manifest.json"] = json.dumps([{
        "Config": blob_path(layout.config), "RepoTags": ["app:latest"],
        "Layers": list(map(blob_path, layout.layers))}]).encode()
    return layout.archive()
