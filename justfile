# List the recipes
default:
    @just --list

# Start the local stack
run *arguments:
    cargo run -- {{ arguments }}

# Run the tests, or those whose name holds a filter
test *filter:
    cargo test --workspace {{ filter }}

# Test against the real LibreChat at LIBRECHAT_URL; see docs/librechat.md
live *arguments:
    cargo run --quiet -- live {{ arguments }}

# Run 10,000 jobs while everything fails, and check the promises of docs/guarantees.md
chaos *arguments:
    cargo run --release -- chaos {{ arguments }}

# Run the tests of the parsers with many more cases
fuzz factor="100":
    FUZZ_FACTOR={{ factor }} cargo test --workspace -- fuzz damaged

# Check that the monitor's tests notice each small change to it; needs cargo-mutants
mutants *arguments:
    cargo mutants --package monitor-core --output target {{ arguments }}

# Format the code
fmt:
    cargo fmt --all

# Lint the code
lint:
    cargo clippy --workspace --all-targets -- -D warnings

# Run every check, as CI does
ci:
    .ci/run

# Measure the release build; see docs/performance.md
bench *arguments:
    cargo build --release && target/release/forge-dev bench {{ arguments }}

# Check the SQL against the migrations, and rewrite the offline query data
prepare-sql:
    crates/jobs-store/prepare-sql
