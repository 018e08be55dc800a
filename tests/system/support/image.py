"""The image that .ci/image built from deploy/Dockerfile."""

import json
import shlex


class Image:
    """An image's mounted files, and its configuration as buildah reports it."""

    def __init__(self, folder):
        self.root = (folder / "root").resolve()
        config = json.loads((folder / "inspect.json").read_text())["OCIv1"]["config"]
        self.user, self.entrypoint, self._env = config["User"], config["Entrypoint"], config["Env"]

    def command(self, arguments, env, *, volumes, claims):
        """Make a command line that runs `arguments` as process 1, on the image's read-only root.

        `volumes` are mounted read-only, and `claims` writable.
        """
        root = self.root
        steps = [["mount", "--bind", root, root]]
        for options, mounts in (("bind,ro", volumes), ("bind", claims)):
            for target, source in mounts.items():
                steps.append(["mount", "--mkdir", "-o", options, source, f"{root}{target}"])
        for device in ("/dev/null", "/dev/zero", "/dev/urandom"):
            steps.append(["mount", "--bind", device, f"{root}{device}"])
        steps.append(["mount", "-t", "proc", "proc", root / "proc"])
        steps.append(["mount", "-o", "remount,bind,ro", root])
        variables = [*self._env, *(f"{name}={value}" for name, value in env.items())]
        steps.append(["exec", "chroot", root, "env", "-i", *variables, *arguments])
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        return ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", script]
