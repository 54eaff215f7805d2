package dbt_smartlake;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.hadoop.fs.Path;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.SparkSession;
import scala.Option;
import scala.collection.immutable.Seq;
import scala.jdk.javaapi.CollectionConverters;

/**
 * An OPTIMIZE of files that the caller has chosen, into files of its choosing. See delta/maintenance/compaction.py.
 *
 * Delta is called by reflection, so that this jar builds beside any version of it. Janino compiles this file.
 */
public class Compaction {
    private static final String DELTA = "org.apache.spark.sql.delta.";

    /**
     * Replaces the files of these names, which are separated by slashes, in one commit that changes no row.
     * Their rows are in `view`, and each must be in one of the `queries`, which are separated by NUL characters.
     * Gives the cause of a failure, which Spark would hide if it were thrown, and otherwise empty text.
     */
    public static String rewrite(String location, String names, String view, String queries) throws Throwable {
        try {
            replace(location, names, view, queries);
            return "";
        } catch (Exception error) {
            return error.toString();
        }
    }

    private static void replace(String location, String names, String view, String queries) throws Throwable {
        SparkSession spark = SparkSession.active();
        Object none = Option.empty(), nothing = seq(new ArrayList());
        Object log = call(object("DeltaLog"), "forTable", new Object[] {spark, new Path(location)});
        Object transaction = call(log, "startTransaction", new Object[] {none, none});
        Object snapshot = get(transaction, "snapshot");

        Set chosen = new HashSet(Arrays.asList(names.split("/")));
        List files = new ArrayList(), actions = new ArrayList();
        for (Object file : ((Dataset) get(snapshot, "allFiles")).collectAsList()) {
            String path = (String) get(file, "path");
            if (chosen.contains(path.substring(path.lastIndexOf('/') + 1))) {
                files.add(file);
                Object now = Long.valueOf(System.currentTimeMillis());
                actions.add(call(file, "removeWithTimestamp", new Object[] {now, Boolean.FALSE}));
            }
        }
        if (files.isEmpty()) {
            return;
        }
        // The commit then fails if another has removed one of them meanwhile, or hidden more of its rows.
        call(transaction, "trackFilesRead", new Object[] {seq(files)});

        Object[] asBatch = {snapshot, seq(files), Boolean.FALSE, none};
        ((Dataset) call(log, "createDataFrame", asBatch)).createOrReplaceTempView(view);
        try {
            for (String query : queries.split("\0")) {
                Object[] asOptimize = {spark.sql(query), none, Boolean.TRUE, nothing};
                for (Object file : CollectionConverters.asJava((Seq) call(transaction, "writeFiles", asOptimize))) {
                    String json = ((String) get(file, "json")).replace("\"dataChange\":true", "\"dataChange\":false");
                    actions.add(call(object("actions.Action"), "fromJson", new Object[] {json}));
                }
            }
        } finally {
            spark.catalog().dropTempView(view);
        }
        Object[] plain = {nothing, nothing, Boolean.FALSE, none, Boolean.FALSE};
        Object optimize = call(object("DeltaOperations$Optimize"), "apply", plain);
        call(transaction, "commit", new Object[] {seq(actions), optimize});
    }

    private static Object seq(List items) {
        return CollectionConverters.asScala(items).toList();
    }

    private static Object object(String name) throws Exception {
        return Class.forName(DELTA + name + "$").getField("MODULE$").get(null);
    }

    private static Object get(Object target, String name) throws Throwable {
        return call(target, name, new Object[0]);
    }

    private static Object call(Object target, String name, Object[] arguments) throws Throwable {
        for (Method method : target.getClass().getMethods()) {
            if (method.getName().equals(name) && !method.isBridge() && takes(method.getParameterTypes(), arguments)) {
                try {
                    return method.invoke(target, arguments);
                } catch (InvocationTargetException error) {
                    throw error.getCause();
                }
            }
        }
        throw new NoSuchMethodException(target.getClass().getName() + "." + name);
    }

    private static boolean takes(Class[] types, Object[] arguments) {
        boolean fits = types.length == arguments.length;
        for (int at = 0; fits && at < types.length; at++) {
            fits = types[at].isPrimitive() || types[at].isInstance(arguments[at]);
        }
        return fits;
    }
}
