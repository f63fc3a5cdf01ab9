//! A model that fedclock trains by itself: its graph, its program, and its tensors under PyTorch's names.

pub(crate) mod builder;
mod config;
mod init;
mod layers;
mod presets;
mod saved;

pub use config::ModelConfig;

pub(crate) use config::{Architecture, EngineConfig, LayerConfig, Network};

use builder::Builder;
use fedclock_base::{Error, Result};
use fedclock_data::{Dataset, Shape};
use fedclock_graph::{Extent, Graph, Program, Role};
use fedclock_protocol::{Constant, MAX_PARAMETERS, TensorInfo};
use init::Start;

/// The most values that one sample may produce, over all layers.
const MAX_ACTIVATIONS: usize = 1 << 25;

/// What a model must know of its data.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub(crate) shape: Shape,
    pub(crate) classes: usize,
    /// Whether a sample is a run of characters, each as its class.
    pub(crate) is_text: bool,
}

impl Format {
    pub(crate) fn of(data: &Dataset) -> Self {
        Self { shape: data.shape, classes: data.classes, is_text: data.is_text }
    }

    /// One sample as the input of a graph.
    pub(crate) fn extent(self) -> Extent {
        let Shape { channels, height, width, .. } = self.shape;
        Extent { height, width, channels }
    }
}

#[derive(Clone)]
pub(crate) struct Model {
    pub(crate) graph: Graph,
    pub(crate) program: Program,
    /// The tensors of the flat model: the parameters, and then the buffers.
    pub(crate) tensors: Vec<TensorInfo>,
    /// The length of the flat model.
    pub(crate) parameters: usize,
    /// The length of the flat model without its buffers.
    pub(crate) trained: usize,
    /// The values of the graph's constant tensors.
    pub(crate) frozen: Vec<f32>,
    /// What a saved model holds beside the flat model, so that PyTorch finds its whole `state_dict` there.
    pub(crate) constants: Vec<Constant>,
    /// How each tensor of a built-in model's flat model is drawn.
    starts: Vec<Start>,
    /// The names of a built-in model's tensors and constants, in the order of PyTorch's `state_dict`.
    state_dict: Vec<String>,
}

impl Model {
    /// The built-in model of `config`.
    pub(crate) fn new(config: &ModelConfig, format: Format) -> Result<Self> {
        let mut builder = Builder::new(format.extent());
        let built = match config.architecture(format.classes) {
            Architecture::Layers(layers) => layers::build(&mut builder, &layers, format),
            Architecture::Network(network) => presets::build(&mut builder, network, format),
        };
        built.map_err(|cause| Error::Input(format!("the {} model does not fit the data: {cause}", config.name())))?;
        builder.finish()
    }

    /// `tensors` names the flat model, and `frozen` has the values of the graph's constant tensors.
    pub(crate) fn of_graph(graph: Graph, tensors: Vec<TensorInfo>, frozen: Vec<f32>) -> Result<Self> {
        check_limits(&graph).map_err(Error::Input)?;
        graph.check().map_err(|cause| Error::Run(format!("the model's graph is faulty: {cause}")))?;
        let trained = graph.len_of(Role::Parameter);
        Ok(Self {
            program: Program::new(&graph),
            parameters: trained + graph.len_of(Role::Buffer),
            trained,
            graph,
            tensors,
            frozen,
            constants: Vec::new(),
            starts: Vec::new(),
            state_dict: Vec::new(),
        })
    }

    /// The values that one sample produces, its own included.
    pub(crate) fn activations(&self) -> usize {
        self.graph.activations()
    }
}

fn check_limits(graph: &Graph) -> Result<(), String> {
    let floats = graph.tensors.iter().map(|tensor| tensor.len).fold(0, usize::saturating_add);
    for (count, limit, what) in
        [(graph.activations(), MAX_ACTIVATIONS, "activations a sample"), (floats, MAX_PARAMETERS, "parameters")]
    {
        if count > limit {
            return Err(format!("the model passes the limit of {limit} {what}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn model(settings: &str, sample: Shape) -> Result<Model> {
        Model::new(&toml::from_str(settings).unwrap(), Format { shape: sample, classes: 10, is_text: false })
    }

    #[test]
    fn presets_have_pytorchs_names_and_parameter_counts() {
        for (preset, parameters, weights) in [
            ("logistic", 7_850, "1"),
            ("mlp", 199_210, "1 3 5"),
            ("lenet", 61_706, "0 3 7 9 11"),
            ("cnn", 1_663_370, "0 3 7 9"),
        ] {
            let model = model(&format!("preset = '{preset}'"), Shape::image(1, 28, 28)).unwrap();
            let names = weights.split(' ').flat_map(|index| [format!("{index}.weight"), format!("{index}.bias")]);
            assert!(model.parameters == parameters && names.eq(model.tensors.into_iter().map(|t| t.name)), "{preset}");
        }
    }

    #[test]
    fn a_model_that_does_not_fit_says_where() {
        let image = Shape::image(1, 8, 8);
        for (settings, sample, message) in [
            ("preset = 'lenet'", Shape::flat(60), "layer 0 (conv2d) needs images, but gets 60 flat features"),
            ("preset = 'lenet'", image, "layer 3 (conv2d) has a window of 5, but gets only 6×4×4"),
            ("layers = [{ type = 'linear', features = 10 }]", image, "put a flatten layer before it"),
            ("layers = [{ type = 'linear', features = 9 }]", Shape::flat(4), "the labels run to 9"),
            ("layers = [{ type = 'flatten' }]", image, "no linear or conv2d"),
            ("layers = [{ type = 'linear', features = 9999999 }]", Shape::flat(99), "limit of 250000000 parameters"),
        ] {
            let error = model(settings, sample).err().unwrap().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
