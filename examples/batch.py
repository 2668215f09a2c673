"""A campaign on HTCondor or Slurm, through dask-jobqueue. Repeat the command to resume it.

python examples/batch.py htcondor 100 fileset.json -o /shared/tops/ --era 2018

After the batch system and the number of jobs come the arguments of `ttonnx run`. The nodes must
see this environment, the inputs, the output folder and the current folder. "local" starts the
same jobs as processes on this machine, to try it out.
"""

import os
import subprocess
import sys
from functools import partial

import dask_jobqueue
import dask_jobqueue.local

CLUSTERS = {
    "htcondor": partial(dask_jobqueue.HTCondorCluster, disk="2GB"),
    "slurm": partial(dask_jobqueue.SLURMCluster, walltime="02:00:00"),
    "local": partial(
        dask_jobqueue.local.LocalCluster,
        worker_extra_args=["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
    ),
}


def main(system, jobs, *arguments):
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    scheduler |= {"host": "127.0.0.1"} if system == "local" else {}
    # Without credentials, a scheduler runs code for anyone who can reach it.
    with CLUSTERS[system](
        cores=1, memory="2GB", security=True, shared_temp_directory=".", scheduler_options=scheduler
    ) as cluster:
        cluster.scale(jobs=int(jobs))
        credentials = {
            "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": cluster.security.tls_ca_file,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": cluster.security.tls_client_cert,
            "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": cluster.security.tls_client_key,
        }
        command = [sys.executable, "-m", "ttonnx", "run", *arguments]
        command += ["--scheduler", cluster.scheduler_address]
        return subprocess.run(command, env=os.environ | credentials, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
