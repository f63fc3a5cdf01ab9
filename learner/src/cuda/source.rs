//! The kernels' source, and the wrappers that give a shaped kernel its shape as constants.

use std::fmt::Write as _;

// The tests' stand-in for the driver compiles these files in the order in which they are named here.
const COMMON: &str = include_str!("kernels/common.cu");
const FIXED: &str = concat!(include_str!("kernels/samples.cu"), include_str!("kernels/weights.cu"));
const SHAPED: &str = concat!(
    include_str!("kernels/shaped.cu"),
    include_str!("kernels/activations.cu"),
    include_str!("kernels/elements.cu"),
    include_str!("kernels/pool.cu"),
    include_str!("kernels/norm.cu"),
    include_str!("kernels/product.cu"),
    include_str!("kernels/conv.cu"),
    include_str!("kernels/depthwise.cu"),
    include_str!("kernels/lstm.cu"),
);

/// The kernels that are the same for every model.
#[rustfmt::skip]
pub(super) const FIXED_KERNELS: [&str; 12] = [
    "load_bytes", "load_floats", "score",
    "begin", "clear", "clip", "sgd", "adam", "correct", "finish", "sum_deltas", "add",
];

/// The source of [`FIXED_KERNELS`].
pub(super) fn of_fixed_kernels() -> String {
    [COMMON, FIXED].concat()
}

/// The source of these kernels.
pub(super) fn of_shaped_kernels(kernels: &[Kernel]) -> String {
    let wrappers: String = kernels.iter().map(Kernel::wrapper).collect();
    [COMMON, SHAPED, &wrappers].concat()
}

/// Every kernel, without wrappers.
#[cfg(test)]
pub(super) fn for_host() -> String {
    [COMMON, FIXED, SHAPED].concat()
}

/// The type of a shaped kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Parameter {
    Int,
    Float,
    Ints,
    Floats,
}

/// A `SHAPED` function with one shape.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kernel {
    /// The function and its shape, as in `dropout__49_16_0`.
    pub(super) name: String,
    /// Those after the shape and the client.
    parameters: Vec<Parameter>,
}

impl Kernel {
    /// `shape` has the ints of the function's first parameter, in the order of their fields.
    pub(super) fn new(function: &str, shape: &[usize], parameters: Vec<Parameter>) -> Self {
        let numbers: Vec<String> = shape.iter().map(usize::to_string).collect();
        Self { name: format!("{function}__{}", numbers.join("_")), parameters }
    }

    fn wrapper(&self) -> String {
        let (function, shape) = self.name.split_once("__").expect("a name has both parts");
        let mut declared = String::new();
        let mut passed = String::new();
        for (number, parameter) in self.parameters.iter().enumerate() {
            let (kind, value) = match parameter {
                Parameter::Int => ("int", format!("p{number}")),
                Parameter::Float => ("float", format!("p{number}")),
                Parameter::Ints => ("Parts<int>", format!("own(p{number})")),
                Parameter::Floats => ("Parts<float>", format!("own(p{number})")),
            };
            let _ = write!(declared, ", {kind} p{number}");
            let _ = write!(passed, ", {value}");
        }
        let (name, shape) = (&self.name, shape.replace('_', ", "));
        format!(
            "WRAPPER {name}(const Task* tasks, int step, int steps_at_once{declared}) {{
                const Client client = client_in(tasks, step, steps_at_once);
                if (client.batch > 0) {function}({{{shape}}}, client{passed});
            }}\n"
        )
    }
}
