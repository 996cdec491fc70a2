version: 2.1

parameters:
  image: {type: string, default: ""}
  # For passContext.
  flowtrace_traceparent: {type: string, default: ""}
  flowtrace_chain_id: {type: string, default: ""}
  flowtrace_start_time: {type: string, default: ""}
  flowtrace_marker: {type: string, default: ""}

jobs:
  smoke-test:
    docker: [{image: cimg/base:current}]
    environment:
      IMAGE: << pipeline.parameters.image >>
      # With these, `flowtrace exec` puts its spans under this job's.
      FLOWTRACE_TRACEPARENT: << pipeline.parameters.flowtrace_traceparent >>
      FLOWTRACE_CHAIN_ID: << pipeline.parameters.flowtrace_chain_id >>
    steps:
      - checkout
      - run: {name: Test, command: ./smoke-test "$IMAGE"}

workflows:
  test:
    when: << pipeline.parameters.image >> # not on a plain push
    jobs: [smoke-test]
