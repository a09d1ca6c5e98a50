import java.io.BufferedReader;
import java.io.FileReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import weka.classifiers.Classifier;
import weka.classifiers.functions.Logistic;
import weka.classifiers.meta.AdaBoostM1;
import weka.classifiers.meta.Bagging;
import weka.classifiers.meta.RotationForest;
import weka.classifiers.meta.Stacking;
import weka.classifiers.trees.RandomForest;
import weka.core.Instance;
import weka.core.Instances;

/**
 * The work of `gpuens stack` in Weka, for stacking.py: java WekaStack DATA.arff THREADS FOLDS_TO_RUN.
 *
 * <p>Prints a line per test row: its label, then the outlier probability under Rotation Forest, Random Forest,
 * Bagging, AdaBoost, logistic regression and the stack. Weka gets the same two savings as gpuens: it uses every
 * core, and the stack's refitted base learners serve as the single learners.
 */
public class WekaStack {
    private static final int FOLDS = 10;

    public static void main(String[] args) throws Exception {
        Instances data = new Instances(new BufferedReader(new FileReader(args[0])));
        data.setClassIndex(data.numAttributes() - 1);
        Random random = new Random(1);
        data.randomize(random);
        data.stratify(FOLDS);

        ExecutorService pool = Executors.newFixedThreadPool(Integer.parseInt(args[1]));
        List<Future<String>> folds = new ArrayList<>();
        for (int fold = 0; fold < Integer.parseInt(args[2]); fold++) {
            Instances train = data.trainCV(FOLDS, fold, random);
            Instances test = data.testCV(FOLDS, fold);
            folds.add(pool.submit(() -> predictions(train, test)));
        }
        pool.shutdown();
        for (Future<String> fold : folds) {
            System.out.print(fold.get());
        }
    }

    private static String predictions(Instances train, Instances test) throws Exception {
        RandomForest forest = new RandomForest();
        forest.setNumTrees(100);
        Stacking stack = new Stacking();
        stack.setClassifiers(new Classifier[] {new RotationForest(), forest, new Bagging(), new AdaBoostM1()});
        stack.setMetaClassifier(new Logistic());
        stack.buildClassifier(train);
        Logistic logistic = new Logistic();
        logistic.buildClassifier(train);

        List<Classifier> learners = new ArrayList<>(List.of(stack.getClassifiers()));
        learners.add(logistic);
        learners.add(stack);
        StringBuilder lines = new StringBuilder();
        for (int i = 0; i < test.numInstances(); i++) {
            Instance row = test.instance(i);
            lines.append(row.classValue());
            for (Classifier learner : learners) {
                lines.append(',').append(learner.distributionForInstance(row)[1]);
            }
            lines.append('\n');
        }
        return lines.toString();
    }
}
