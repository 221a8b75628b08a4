# Every flow, for a work pool named "polyfuse" whose workers have polyfuse installed:
#   prefect worker start --pool polyfuse --type process
#   prefect deploy --all --prefect-file deploy/prefect.yaml
name: polyfuse
pull: [] # The code is installed, so there is none to fetch.

deployments:
  - &flow
    name: evaluate-on-pool
    entrypoint: polyfuse.flows.evaluate
    work_pool:
      name: polyfuse
      job_variables:
        env:
          DO_NOT_TRACK: "1"
  - { <<: *flow, name: ingest-on-pool, entrypoint: polyfuse.flows.ingest }
  - { <<: *flow, name: diversity-on-pool, entrypoint: polyfuse.flows.diversity }
  - { <<: *flow, name: identify-on-pool, entrypoint: polyfuse.flows.identify }
  - { <<: *flow, name: enrol-on-pool, entrypoint: polyfuse.flows.enrol }
  - { <<: *flow, name: verify-on-pool, entrypoint: polyfuse.flows.verify }
  - { <<: *flow, name: apply-on-pool, entrypoint: polyfuse.flows.apply }
  - { <<: *flow, name: demo-on-pool, entrypoint: polyfuse.flows.demo }
