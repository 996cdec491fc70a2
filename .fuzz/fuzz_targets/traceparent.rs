#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| flowtrace::fuzzing::traceparent(input));
