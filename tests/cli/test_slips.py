"""The mistakes that people make in configs and on the command line. None may pass in silence."""

from pathlib import Path

import pytest

LOSS = "w = Parameter (1, 2) ; z = w * x ; mse = SquareError (y, z) ; criterionNodes = (mse)"


def sgd(settings):
    return f"Train=[SGD=[{settings}]]"


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("maxEpochs=1", "'maxEpochs' is hidden by the setting at a.cntk:13:13"),
        ("Train=[maxEpochs=1]", "'maxEpochs' is hidden"),
        ("SGD=[maxEpochs=1]", "'SGD' is hidden"),
        ("Train.SGD.maxEpochs=1", "a nested setting is written as"),
        (sgd("L2RegWeight=0,01"), "'01' has no effect, as a comma ends a value"),
        (sgd("rms_gamma=0.9"), "'rms_gamma' is unknown here"),
        (sgd("gradUpdateType=adagrad;momentumPerMB=0.5"), "momentumPerMB has no effect"),
        (sgd("saveBestModelPerCriterion=true"), "there is no cvReader"),
        ("reader=[truncationLength=5]", "without truncated = true"),
    ],
)
def test_warnings_come_before_training(project, argument, message):
    assert message in project.run(argument).partition("Finished Epoch")[0]


@pytest.mark.parametrize("argument", ["epochs=1", "Trian=[SGD=[maxEpochs=1]]", "command=Train,Test"])
def test_arguments_that_nothing_reads_get_a_warning(project, argument):
    assert "WARNING: <command line>" in project.run(argument)


def test_arguments_that_apply_get_no_warning(project):
    arguments = [
        "command=Train:Test",
        "epochSize=8",
        "n=2",
        "minibatchSize=5",
        sgd("maxEpochs=$n$;minibatchSize=$minibatchSize$"),
    ]
    assert "WARNING" not in project.run(*arguments)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--help", "without a dash"),
        ("modelPath=", "must end in the name of a file"),
        ("command=Test", "a.cntk:3:1: there is no model at"),
        (sgd("learningRatesPerSample=0.1*0"), "learningRatesPerSample has no value"),
        (sgd("L2RegWeight=-1"), "L2RegWeight must be at least 0"),
        ("reader=[input=[x=[dim=3]]]", "'x' has 2 elements in the network, but 3 in this reader"),
    ],
)
def test_errors(project, argument, message):
    assert message in project.run(argument, status=1)


def test_an_error_count_cannot_be_minimized(project):
    project.network(LOSS.replace("SquareError", "ClassificationError"))
    assert "has no gradient" in project.run(status=1)


def test_a_misspelled_group(project):
    project.network(f"{LOSS} ; errs = ClassificationError (y, z) ; evaluationNode = (errs)")
    assert "Did you mean 'evaluationNodes'?" in project.run()


def test_an_untrained_network_is_not_tested_in_silence(project):
    project.network(LOSS.replace("* x", "* MeanVarNorm (x)"))
    log = project.run("Train=[action=test]")
    assert "is used with its first values" in log
    assert "has not been computed by training" in log


def test_formulas_of_criteria_are_averaged_over_samples(project):
    project.network(f"{LOSS} ; twice = 2 * mse + 0 * MatrixL2Reg (w) ; evaluationNodes = (twice)")
    log = project.run("command=Train:Test")
    for lines in ("Training", "Final Results"):
        once = project.figures(log, "mse", lines)
        assert project.figures(log, "twice", lines) == pytest.approx([2 * x for x in once], rel=1e-5)


def test_mel_does_not_define_a_node_twice(project):
    Path("e.mel").write_text('m = LoadModel("Models/m")\nz = Sigmoid(x)\nSaveModel(m, "new")')
    log = project.run("command=Train:Edit", "Edit=[action=edit;editPath=e.mel]", status=1)
    assert "e.mel:2:1: the model already has a node 'z'" in log


def test_a_spare_block_is_not_taken_for_a_misspelling(project):
    Path("more.cntk").write_text("Train2 = [ action = train ]")
    assert "WARNING" not in project.run("configFile=more.cntk")


def test_comments_need_no_space_after_the_slashes(project):
    Path("more.cntk").write_text("//it's (old\nshare = //server/a //b\nTrain = [ SGD = [ maxEpochs = 1 //was 3\n] ]")
    assert len(project.figures(project.run("configFile=more.cntk"), "mse")) == 1
