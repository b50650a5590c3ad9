import os
import re
from pathlib import Path

import numpy as np
import pytest

import cntk as C


def descend(project, rates, momenta, sizes=(4, 4, 4), nesterov=False, l1=0, l2=0, clip=np.inf, start=(0.5, 0.5)):
    """The SGD block's meaning in NumPy. Rates and momenta are per sample, one for each epoch."""
    w, velocity = np.array(start), 0
    for rate, momentum, size in zip(rates, momenta, sizes):
        for at in range(0, 10, size):
            x, y = project.x[at : at + size], project.y[at : at + size]
            n, keep = len(x), momentum ** len(x)
            push = (1 - keep) * rate * ((2 * (x @ w - y) @ x).clip(-clip * n, clip * n) + l2 * n * w)
            velocity = keep * velocity + push
            w = w - (keep * velocity + push if nesterov else velocity)
            w -= w.clip(-l1 * rate * n, l1 * rate * n)
    return w


USUAL = {"rates": [0.02] * 3, "momenta": [0.9**0.25] * 3}


@pytest.mark.parametrize(
    ("sgd", "meaning"),
    [
        ("", {}),
        ("momentumPerMB=0", {"momenta": [0] * 3}),
        ("momentumPerMB=0:0.5", {"momenta": [0, 0.5**0.25, 0.5**0.25]}),
        ("momentumPerSample=0.9:0.8*2", {"momenta": [0.9, 0.8, 0.8]}),
        ("momentumAsTimeConstant=10", {"momenta": [np.exp(-0.1)] * 3}),
        ("useNAG=true", {"nesterov": True}),
        ("learningRatesPerSample=0.02*2:0.005", {"rates": [0.02, 0.02, 0.005]}),
        (
            "learningRatesPerSample=default; learningRatesPerMB=0.1; minibatchSize=2:5",
            {"rates": [0.05, 0.02, 0.02], "sizes": [2, 5, 5], "momenta": [0.9**0.5, 0.9**0.2, 0.9**0.2]},
        ),
        ("L1RegWeight=0.1; L2RegWeight=0.2; clippingThresholdPerSample=0.5", {"l1": 0.1, "l2": 0.2, "clip": 0.5}),
    ],
)
def test_the_sgd_block_has_cntks_meaning(project, sgd, meaning):
    project.train(sgd)
    np.testing.assert_allclose(project.value(), descend(project, **USUAL | meaning), rtol=1e-5)


RATE, MOMENTUM = C.learning_parameter_schedule_per_sample(0.02), C.momentum_schedule(0.9, minibatch_size=4)


@pytest.mark.parametrize(
    ("sgd", "learner"),
    [
        ("gradUpdateType=AdaGrad", lambda w: C.adagrad(w, RATE)),
        ("gradUpdateType=fsadagrad", lambda w: C.fsadagrad(w, RATE, MOMENTUM)),
        ("gradUpdateType=RmsProp; rms_gamma=0.9", lambda w: C.rmsprop(w, RATE, 0.9, 1.2, 0.75, 10, 0.1)),
    ],
)
def test_update_types_are_the_python_learners(project, sgd, learner):
    project.train(sgd)
    x, y, w = C.input_variable(2), C.input_variable(1), C.parameter((2, 1), init=0.5)
    trainer = C.Trainer(None, C.squared_error(C.times(x, w), y), learner([w]))
    for at in [0, 4, 8] * 3:
        trainer.train_minibatch({x: project.x[at : at + 4], y: project.y[at : at + 4, None]})
    np.testing.assert_allclose(project.value(), w.value.ravel(), rtol=1e-5)


def test_a_sequence_classifier_counts_words_and_not_labels(project):
    Path("data.ctf").write_text("0 |x 0 0 |y 0\n" + "0 |x 0 0\n" * 2)
    Path("a.cntk").write_text(
        Path("a.cntk")
        .read_text()
        .replace("x = Input (2)", "t = DynamicAxis () ; x = Input (2, dynamicAxis=t)")
        .replace("z = w * x", "z = ReconcileDynamicAxis (BS.Sequences.Last (w * x), y)")
    )
    assert "* 1; totalSamplesSeen = 1;" in project.train("maxEpochs=1; momentumPerMB=0; L2RegWeight=1")
    np.testing.assert_allclose(project.value(), [0.5 * (1 - 0.02 * 3)] * 2, rtol=1e-6)


def test_log_lines_and_files(project):
    log = project.train("numMBsToShowResult=2", "traceLevel=1", "Train=[cvReader=$reader$]")
    number = r"\d+\.\d{8}"
    for line in [
        r"Training 2 parameters in 1 parameter tensors\.",
        r"Starting Epoch 1: learning rate per sample = 0\.020000  effective momentum = 0\.900000  .* = 38\.0 samples",
        rf" Epoch\[ 1 of 3\]-Minibatch\[   1-   2\]: mse = {number} \* 8; time = \S+s; samplesPerSecond = \S+",
        r" Epoch\[ 2 of 3\]-Minibatch\[   1-   2, 80\.00%\]: .*",
        rf"Finished Epoch\[ 3 of 3\]: \[Training\] mse = {number} \* 10; totalSamplesSeen = 30; "
        r"learningRatePerSample = 0\.02; epochTime=\S+s",
        rf"Finished Epoch\[ 3 of 3\]: \[Validate\] mse = {number} \* 10",
        r"COMPLETED\.",
    ]:
        assert re.search(f"^{line}$", log, re.MULTILINE), line
    assert "WARNING" not in log
    assert sorted(os.listdir("Models")) == ["m", "m.0", "m.1", "m.2", "m.ckp"]


DROPOUT = (
    """w = Parameter (1, 2, init="fixedValue", value=0.5) ; mse = SquareError (y, w * Dropout (x), tag="criterion")"""
)


@pytest.mark.parametrize("sgd", ["epochSize=0", "epochSize=7; gradUpdateType=FSAdaGrad", "dropoutRate=0.5:0.2:0"])
def test_resuming_gives_the_same_model(project, sgd):
    project.network(DROPOUT)
    arguments = f"keepCheckPointFiles=true; {sgd}", "reader=[randomize=true]"
    first, expected = project.train(*arguments), project.value()
    assert "No further training is necessary" in project.train(*arguments)
    for name in ("m", "m.2"):
        Path("Models", name).unlink()
    log = project.train(*arguments)
    assert "Starting from checkpoint" in log
    assert project.figures(log, "mse") == project.figures(first, "mse")[1:]
    assert project.figures(log, "totalSamplesSeen") == project.figures(first, "totalSamplesSeen")[1:]
    np.testing.assert_array_equal(project.value(), expected)
    assert len(project.figures(project.train(*arguments, "makeMode=false"), "mse")) == 3


def test_resuming_without_a_checkpoint_says_so(project):
    project.train("")
    Path("Models/m").unlink()
    assert "state (such as momentum) will be reset" in project.train("")


def test_dropout_follows_its_schedule(project):
    project.network(DROPOUT)
    plain = project.figures(project.train(""), "mse")
    dropped = project.figures(project.train("dropoutRate=0:0.5", "makeMode=false"), "mse")
    assert dropped[0] == plain[0]
    assert dropped[1] != plain[1]


def test_statistics_are_precomputed_and_multipliers_apply(project):
    project.network(
        """mean = Mean (x) ; scale = InvStdDev (x) ; again = Mean (x - mean + Constant (3), tag="output")
        w = Parameter (1, 2, init="fixedValue", value=0.5, learningRateMultiplier=0.5)
        z = Pass ((x - mean) .* scale + again, tag="output") ; mse = SquareError (y, w * x, tag="criterion")"""
    )
    project.train("")
    np.testing.assert_allclose(project.value("mean"), project.x.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(project.value("scale"), 1 / project.x.std(axis=0), rtol=1e-5)
    np.testing.assert_allclose(project.value("again"), [3, 3], rtol=1e-5)
    np.testing.assert_allclose(project.value(), descend(project, **USUAL | {"rates": [0.01] * 3}), rtol=1e-5)


def test_a_worse_epoch_is_rolled_back_and_repeated_more_slowly(project):
    adjust = "AutoAdjust=[autoAdjustLR=adjustAfterEpoch; learnRateDecreaseFactor=0.02]"
    log = project.train(f"momentumPerMB=0; learningRatesPerSample=1; minibatchSize=10; {adjust}")
    assert "rolling back to" in log
    assert re.findall(r"Finished Epoch\[ (\d)", log)[:3] == ["1", "2", "2"]
    assert project.figures(log, "learningRatePerSample")[:3] == [1, 1, 0.02]


@pytest.mark.parametrize(
    "adjust", ["learnRateAdjustInterval=2", "continueReduce=true", "learnRateDecreaseFactor=1", "loadBestModel=false"]
)
def test_adjusting_always_comes_to_an_end(project, adjust):
    sgd = "momentumPerMB=0; learningRatesPerSample=1*3; minibatchSize=10; maxEpochs=6; minLearningRatePerSample=0"
    log = project.train(
        f"{sgd}; saveBestModelPerCriterion; AutoAdjust=[autoAdjustLR=after; {adjust}]", "cvReader=$reader$"
    )
    assert "learnRatePerSample reduced" in log
    assert np.isfinite([project.value(), project.value(model="Models/m_mse")]).all()


def test_a_small_gain_reduces_the_rate_until_training_ends(project):
    adjust = "autoAdjustLR=after; reduceLearnRateIfImproveLessThan=1; learnRateDecreaseFactor=0.5"
    log = project.train(f"maxEpochs=9; momentumPerMB=0; minLearningRatePerSample=0.004; AutoAdjust=[{adjust}]")
    np.testing.assert_allclose(project.figures(log, "learningRatePerSample"), [0.02, 0.02, 0.01, 0.005], rtol=1e-6)
    np.testing.assert_allclose(
        project.value(), descend(project, [0.02, 0.02, 0.01, 0.005], [0] * 4, [4] * 4), rtol=1e-5
    )


def test_searches_leave_no_trace_but_their_choice(project):
    log = project.train("momentumPerMB=0; AutoAdjust=[autoAdjustLR=searchBeforeEpoch; autoAdjustMinibatch=true]")
    rates = project.figures(log, "learningRatePerSample")
    sizes = [4, *map(int, re.findall(r"New minibatchSize is (\d+)", log))]
    assert len(sizes) == 3
    assert rates[1] != rates[0]
    np.testing.assert_allclose(project.value(), descend(project, rates, [0] * 3, sizes), rtol=1e-5)


def test_the_best_model_per_criterion_is_kept(project):
    project.train("saveBestModelPerCriterion=true; momentumPerMB=0; learningRatesPerSample=0.02:1", "cvReader=$reader$")
    assert Path("Models/m_mse").read_bytes() == Path("Models/m.1").read_bytes()


def test_divergence_is_an_error_and_saves_no_final_model(project):
    assert "not a number" in project.train("learningRatesPerSample=1e20; maxEpochs=9", status=1)
    assert not Path("Models/m").exists()


@pytest.mark.parametrize("settings", ["truncationLength=2; minibatchSize=2", "minibatchSize=2"])
def test_truncation_carries_the_state_forward_but_not_the_gradient(project, settings):
    Path("data.ctf").write_text("0 |x 1 0 |y 0\n" * 4)
    project.network(
        """w = Parameter (1, 2, init="fixedValue", value=0.5) ; h = w * x + PastValue (1, h, defaultHiddenActivation=0)
        mse = SquareError (y, h, tag="criterion")"""
    )
    project.run("truncated=true", settings, "Train=[SGD=[maxEpochs=1; momentumPerMB=0; minibatchSize=2]]")
    w = 0.5 - 0.02 * 2 * (0.5 * 1 + 1.0 * 2)
    w -= 0.02 * 2 * ((1 + w) * 1 + (1 + 2 * w) * 2)
    np.testing.assert_allclose(project.value()[0], w, rtol=1e-5)


@pytest.mark.parametrize(
    ("sgd", "message"),
    [
        ("momentumPerMB=1", "momentumPerMB must be at least 0 and less than 1"),
        ("minibatchSize=4:0", "minibatchSize must be at least 1"),
        ("learningRatesPerMB=1", "learningRatesPerSample and learningRatesPerMB exclude each other"),
        ("gradUpdateType=adagard", "Did you mean 'adagrad'"),
        ("gradientCheck=true", "gradientCheck is not supported"),
        ("trainCriterionNodeName=mes", "Did you mean 'mse'"),
    ],
)
def test_bad_settings_are_refused_where_they_stand(project, sgd, message):
    log = project.train(sgd, status=1)
    assert message in log
    assert "<command line>:1:" in log
    assert not Path("Models").exists()


def test_an_unknown_option_is_reported_before_training(project):
    log = project.train("L2RegWieght=1")
    assert log.index("Did you mean 'L2RegWeight'") < log.index("Finished Epoch")
