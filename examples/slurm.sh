#!/bin/bash
#SBATCH --nodes=4 --ntasks-per-node=1 --cpus-per-task=32 --exclusive
# Runs a study on four nodes. It is untested; see docs/clusters.md for what it exposes to the network.
export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token INFANTSIM_CACHE=/shared/cache
ray get-auth-token --generate > /dev/null
head=$(hostname)
srun -N1 -n1 -w "$head" ray start --head --port=6379 --num-cpus=32 --block &
sleep 20
srun -N3 -n3 -x "$head" ray start --address="$head:6379" --num-cpus=32 --block &
sleep 20
infantsim run my_study.toml --out /shared/runs/mine --ray-address "$head:6379"
