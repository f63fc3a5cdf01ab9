// One step of an LSTM, forwards and backwards. What does not depend on the step before is done for all steps at once,
// by the kernels of conv.cu.
//
// The four gates of a unit lie together, in the weights too. So the quad that a product gives is all that it needs.

struct Lstm {
    int steps, units;
    Tile tile;
};

constexpr int INPUT_GATE = 0, FORGET_GATE = 1, CELL_GATE = 2, OUTPUT_GATE = 3;

// `gates` has the input's share of each gate, and is left with the gates' activations.
SHAPED lstm_forward(Lstm s, Client client, int time, In weight, In bias, Out gates, Out cells, Out hidden) {
    const int width = width_for(s.units);
    const auto read_hidden = [=](int sample, int unit, bool is_wanted) INLINED {
        return load_if(is_wanted, hidden, (sample * s.steps + time - 1) * s.units + unit, width);
    };
    const auto read_weight = [=](int column, int unit, bool is_wanted) INLINED {
        return load_if(is_wanted, weight, unit * 4 * s.units + column, 4);
    };
    const auto take = [=](int sample, int column, Quad sum) INLINED {
        const int at = (sample * s.steps + time) * s.units + column / 4;
        Quad gate = sum + load(gates, 4 * at, 4) + load_or(0.0f, bias, column, 4);
        EACH_OF_FOUR(j) gate.at[j] = j == CELL_GATE ? tanhf(gate.at[j]) : sigmoid(gate.at[j]);
        const float earlier_cell = time > 0 ? cells[at - s.units] : 0.0f;
        const float cell = gate.at[FORGET_GATE] * earlier_cell + gate.at[INPUT_GATE] * gate.at[CELL_GATE];
        store(gates, 4 * at, 4, gate);
        cells[at] = cell;
        hidden[at] = gate.at[OUTPUT_GATE] * tanhf(cell);
    };
    multiply(s.tile, blockIdx.x, {0, time > 0 ? s.units : 0}, matrix<DEPTH>(client.batch, width, read_hidden),
             matrix<SIDE>(4 * s.units, 4, read_weight), 4, take);
}

// Turns this step's `gates` into the gradients of their sums, as the later steps' have been turned already.
// `d_cells` carries the gradient of each sample's cells from one step to the one before.
SHAPED lstm_backward(Lstm s, Client client, int time, In weight, In dy, In cells, Out gates, Out d_cells) {
    const bool is_last = time == s.steps - 1;
    const auto read_later = [=](int sample, int k, bool is_wanted) INLINED {
        return load_if(is_wanted, gates, (sample * s.steps + time + 1) * 4 * s.units + k, 4);
    };
    const auto read_weight = [=](int unit, int k, bool is_wanted) INLINED {
        return load_if(is_wanted, weight, unit * 4 * s.units + k, 4);
    };
    const auto take = [=](int sample, int unit, Quad sum) INLINED {
        const int at = (sample * s.steps + time) * s.units + unit;
        const Quad gate = load(gates, 4 * at, 4);
        const float d_hidden = sum.at[0] + dy[at];
        const float squashed = tanhf(cells[at]);
        const float from_later = is_last ? 0.0f : d_cells[sample * s.units + unit];
        const float d_cell = from_later + d_hidden * gate.at[OUTPUT_GATE] * (1.0f - squashed * squashed);
        Quad d_gate;
        d_gate.at[INPUT_GATE] = d_cell * gate.at[CELL_GATE];
        d_gate.at[FORGET_GATE] = time > 0 ? d_cell * cells[at - s.units] : 0.0f;
        d_gate.at[CELL_GATE] = d_cell * gate.at[INPUT_GATE];
        d_gate.at[OUTPUT_GATE] = d_hidden * squashed;
        EACH_OF_FOUR(j) d_gate.at[j] *= (j == CELL_GATE ? 1.0f + gate.at[j] : gate.at[j]) * (1.0f - gate.at[j]);
        store(gates, 4 * at, 4, d_gate);
        d_cells[sample * s.units + unit] = d_cell * gate.at[FORGET_GATE];
    };
    multiply(s.tile, blockIdx.x, {0, is_last ? 0 : 4 * s.units}, matrix<DEPTH>(client.batch, 4, read_later),
             matrix<DEPTH>(s.units, 4, read_weight), 1, take);
}
