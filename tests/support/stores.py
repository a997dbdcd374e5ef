"""The ways in which a team keeps a folder outside plain Git, each with a real remote."""

from collections import defaultdict
from contextlib import chdir, contextmanager

from tests.support.repos import Repo


def dvc(repo, *args):
    """DVC's command line, in this process: starting it afresh takes a second each time."""
    from dvc.cli import main

    with chdir(repo.path):
        assert main([*map(str, args), "--quiet"]) == 0


def use_dvc(repo, url):
    dvc(repo, "init")
    dvc(repo, "remote", "add", "--default", "store", url)


def _under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


class Store:
    """`put` sets a folder's files in the work tree and shares them. `lose` takes them off the remote."""

    def __init__(self, repo):
        self.repo, self.remote = repo, repo.path.with_name("remote")
        self.contents = defaultdict(set)
        self.set_up()

    def put(self, folder, files):
        self.share(folder, files)
        self.contents[folder] |= {(self.repo.path / folder / name).read_bytes() for name in files}

    def set_up(self):
        use_dvc(self.repo, self.remote)

    def refresh(self):
        """Bring the work tree in line with the commit that is checked out."""
        dvc(self.repo, "checkout", "--force")

    def lose(self, folder):
        for file in self.remote.rglob("*"):
            if file.is_file() and file.read_bytes() in self.contents[folder]:
                file.unlink()


class Lfs(Store):
    def set_up(self):
        self.remote = self.repo.path.with_name("origin.git") / "lfs"
        self.repo.git("lfs", "install", "--local")

    def share(self, folder, files):
        self.repo.git("lfs", "track", f"{folder}/*")
        self.repo.write(_under(folder, files))

    def refresh(self):
        pass


class Submodule(Store):
    def set_up(self):
        pass

    def share(self, folder, files):
        if not (self.repo.path / folder).exists():
            Repo.create(self.remote / folder).commit()
            self.repo.git("-c", "protocol.file.allow=always", "submodule", "add", f"../remote/{folder}", folder)
        inner = Repo(self.repo.path / folder)
        inner.git("push", "origin", f"HEAD:refs/heads/at-{inner.commit(files)}")

    def refresh(self):
        self.repo.git("submodule", "update")

    def lose(self, folder):
        (self.remote / folder).rename(self.remote / f"{folder}-lost")


class DvcAdd(Store):
    def share(self, folder, files):
        self.repo.write(_under(folder, files))
        dvc(self.repo, "add", folder)
        dvc(self.repo, "push", folder)


class DvcImport(Store):
    """From a registry whose files are in Git, or in its own DVC remote. The project has no DVC remote."""

    def set_up(self):
        dvc(self.repo, "init")
        self.registry = Repo.create(self.remote.with_name("registry"))
        use_dvc(self.registry, self.remote)

    def lose(self, folder):
        if "/" in folder:
            self.registry.path.rename(self.remote.with_name("lost"))
        super().lose(folder)

    def share(self, folder, files):
        self.registry.write(_under(folder, files))
        if "/" not in folder:
            dvc(self.registry, "add", folder)
            dvc(self.registry, "push")
        commit = self.registry.commit()
        if (self.repo.path / f"{folder}.dvc").exists():
            dvc(self.repo, "update", f"{folder}.dvc", "--rev", commit)
        else:
            dvc(self.repo, "import", self.registry.path, folder, "--out", folder, "--rev", commit)


class StageOutput(Store):
    def share(self, folder, files):
        name = folder.replace("/", "-")
        stages = self.repo.read("dvc.yaml")["stages"] if (self.repo.path / "dvc.yaml").exists() else {}
        stages[name] = {"cmd": f"cp -r raw/{name} {folder}", "deps": [f"raw/{name}"], "outs": [folder]}
        self.repo.write(_under(f"raw/{name}", files) | {"dvc.yaml": {"stages": stages}})
        dvc(self.repo, "repro")
        dvc(self.repo, "push")


class CloudVersioned(DvcAdd):
    def __init__(self, repo, bucket):
        self.bucket = bucket
        super().__init__(repo)

    def set_up(self):
        self.bucket.Versioning().enable()
        use_dvc(self.repo, f"s3://{self.bucket.name}/data")
        dvc(self.repo, "remote", "modify", "store", "endpointurl", self.bucket.meta.client.meta.endpoint_url)
        dvc(self.repo, "remote", "modify", "store", "version_aware", "true")

    def lose(self, folder):
        self.bucket.object_versions.filter(Prefix=f"data/{folder}/").delete()


@contextmanager
def s3_bucket(monkeypatch):
    """An empty bucket on an S3 server on loopback."""
    import boto3
    from moto.server import ThreadedMotoServer

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "testing")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        bucket = boto3.resource("s3", endpoint_url=url, region_name="us-east-1").create_bucket(Bucket="evals")
        yield bucket
        bucket.object_versions.delete()
        bucket.delete()
    finally:
        server.stop()
