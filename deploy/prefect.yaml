# Every flow, for a work pool named "polyfuse" whose workers have polyfuse installed:
#   prefect worker start --pool polyfuse --type process
#   prefect deploy --all --prefect-file deploy/prefect.yaml
name: polyfuse
pull: [] # The code is installed, so there is none to fetch.

deployments:
  - &flow
    name: pool
    entrypoint: polyfuse.flows.evaluate
    work_pool:
      name: polyfuse
      job_variables:
        env:
          DO_NOT_TRACK: "1"
  - { <<: *flow, entrypoint: polyfuse.flows.ingest }
  - { <<: *flow, entrypoint: polyfuse.flows.diversity }
  - { <<: *flow, entrypoint: polyfuse.flows.identify }
  - { <<: *flow, entrypoint: polyfuse.flows.apply }
  - { <<: *flow, entrypoint: polyfuse.flows.demo }
