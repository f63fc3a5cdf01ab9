//! Checks that the data stays within what a traced model has: a score for each label, and a row for each token.

use crate::workload::Workload;
use fedclock_data::{Features, Samples};
use fedclock_graph::{Graph, Op, ValueId, ZERO};

/// PyTorch raises an exception once it meets such a sample. A graph would give NaN, which reads as divergence.
pub(super) fn check(workload: &Workload) -> Result<(), String> {
    let Workload { data, model, .. } = workload;
    let tables: Vec<&Samples> = data.stored_samples().into_iter().chain([&data.test]).collect();
    let largest_label = match data.stored_samples() {
        Some(_) => tables.iter().flat_map(|table| &table.labels).max().map_or(0, |&label| label as usize),
        None => data.classes - 1,
    };
    let classes = model.graph.classes();
    if largest_label >= classes {
        return Err(format!(
            "the model scores {classes} classes, which count from 0, and the data has the label {largest_label}"
        ));
    }

    for node in &model.graph.nodes {
        let Op::Embedding { table, .. } = node.op else { continue };
        let rows = model.graph.tensors[table].len / node.output.channels;
        let mut columns: Vec<usize> = columns_of(&model.graph, node.inputs[0]).into_iter().flatten().collect();
        columns.sort_unstable();
        columns.dedup();
        let is_outside = |token: &f32| !(0.0..rows as f32).contains(token);
        if let Some(token) = tables.iter().find_map(|table| find(table, &columns, is_outside)) {
            return Err(format!(
                "an embedding has {rows} rows, which count from 0, and the data has the token {token}"
            ));
        }
    }
    Ok(())
}

/// For each element of a value, the column of the samples' table of which it is a copy, if there is one.
fn columns_of(graph: &Graph, value: ValueId) -> Vec<Option<usize>> {
    let Some(node) = value.checked_sub(1).map(|number| &graph.nodes[number]) else {
        // A value has the channels of a pixel together, and a table has the pixels of a channel together.
        let input = graph.input;
        let column = |element: usize| element % input.channels * input.pixels() + element / input.channels;
        return (0..input.len()).map(|element| Some(column(element))).collect();
    };
    let Op::Gather { sources } = &node.op else { return vec![None; node.output.len()] };
    let joined: Vec<Option<usize>> = node.inputs.iter().flat_map(|&input| columns_of(graph, input)).collect();
    sources.iter().map(|&source| if source == ZERO { None } else { joined[source as usize] }).collect()
}

/// The first value in these columns that `is_wanted`.
fn find(samples: &Samples, columns: &[usize], is_wanted: impl Fn(&f32) -> bool) -> Option<f32> {
    let value = |row: usize, column: usize| match &samples.features {
        Features::Bytes(table) => f32::from(table.row(row)[column]),
        Features::Floats(table) => table.row(row)[column],
    };
    (0..samples.len()).find_map(|row| columns.iter().map(|&column| value(row, column)).find(&is_wanted))
}
