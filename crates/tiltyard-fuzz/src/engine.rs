//! Connects the chosen target to libFuzzer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs, process};

use tiltyard_fuzz::{TARGETS, Target};

/// Inputs have a few kilobytes.
const LARGEST_ALLOCATION: usize = 64 << 20;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    choose().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        process::exit(2)
    })
});

libfuzzer_sys::fuzz_target!(init: begin(), |input: &[u8]| {
    (TARGET.run)(input);
});

fn begin() {
    // libFuzzer's hook would abort on the panics of other crates that Tiltyard catches. One that gets out still does.
    drop(std::panic::take_hook());
    LazyLock::force(&TARGET);
}

/// Finds the target, and adds its examples to the corpus.
fn choose() -> Result<&'static Target, Box<dyn std::error::Error>> {
    let name = env::var("TILTYARD_FUZZ_TARGET").unwrap_or_default();
    let target = TARGETS.iter().find(|target| target.name == name).ok_or(format!("there is no target {name:?}"))?;
    if let Some(corpus) = env::args_os().next_back().map(PathBuf::from).filter(|path| path.is_dir()) {
        for (number, example) in (target.examples)().into_iter().enumerate() {
            fs::write(corpus.join(format!("example-{number}")), example)?;
        }
    }
    Ok(target)
}

/// Stable Rust has no sanitizer to report an allocation that a length in the input asked for, so this does.
struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

#[expect(unsafe_code, reason = "there is no safe way to watch allocations")]
// SAFETY: every request is passed on to the system's allocator unchanged, or refused.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        if layout.size() > LARGEST_ALLOCATION { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System`, with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}
