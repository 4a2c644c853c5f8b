"""An installer: archives are tar files."""

import tarfile

from agenthost.hookspecs import Staged, hookimpl

replaces = "zip-source"


@hookimpl
def stage_source(request, host):
    async def stage():
        with tarfile.open(host.config.resolve(request.source)) as archive:
            for member in archive:
                (request.into / member.name).write_bytes(archive.extractfile(member).read())
        return Staged(request.into, f"tar:{request.source}")

    return stage if request.source.endswith(".tar") else None
