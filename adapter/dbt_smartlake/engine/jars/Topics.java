package dbt_smartlake;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.ListOffsetsResult;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;
import org.apache.spark.sql.SparkSession;

/**
 * What Spark's connector does not tell of a Kafka topic. See sources/messages/broker.py, which calls this.
 *
 * Each answer is JSON, with an `error` or a `value`. Janino compiles this file, where the engine has Kafka's client.
 */
public class Topics {
    /** The session's setting that has the client's, as JSON. Spark hides it by its name. */
    private static final String SETTINGS = "smartlake.kafka.secret";
    private static final ObjectMapper JSON = new ObjectMapper();
    /** By their settings. A started stream asks several times a second, and each client must log in. */
    private static final Map CLIENTS = new HashMap();

    public static synchronized String ask(String question, String topic, String argument) throws Exception {
        String settings = SparkSession.active().conf().get(SETTINGS);
        Map answer = new HashMap();
        try {
            if (!CLIENTS.containsKey(settings)) {
                CLIENTS.put(settings, AdminClient.create((Map) JSON.readValue(settings, Map.class)));
            }
            AdminClient client = (AdminClient) CLIENTS.get(settings);
            if (question.equals("names")) {
                answer.put("value", (Set) client.listTopics().names().get());
            } else if (question.equals("describe")) {
                answer.put("value", describe(client, topic));
            } else {
                answer.put("value", offsets(client, topic, Integer.parseInt(question), argument));
            }
        } catch (Exception error) {
            AdminClient failed = (AdminClient) CLIENTS.remove(settings);
            if (failed != null) {
                failed.close(Duration.ZERO);
            }
            Throwable cause = error;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            answer.put("error", cause.getClass().getSimpleName() + ": " + cause.getMessage());
        }
        return JSON.writeValueAsString(answer);
    }

    private static Map describe(AdminClient client, String topic) throws Exception {
        Map all = (Map) client.describeTopics(Collections.singleton(topic)).allTopicNames().get();
        TopicDescription found = (TopicDescription) all.get(topic);
        int partitions = found.partitions().size();
        Map described = new HashMap();
        described.put("id", found.topicId().toString());
        described.put("earliest", offsets(client, topic, partitions, "earliest"));
        described.put("latest", offsets(client, topic, partitions, "latest"));
        return described;
    }

    /** Each partition's offset and its time, at a place or from a time on. Open transactions end a partition. */
    private static List offsets(AdminClient client, String topic, int partitions, String place) throws Exception {
        OffsetSpec spec = place.equals("earliest") ? OffsetSpec.earliest()
            : place.equals("latest") ? OffsetSpec.latest()
            : place.equals("newest") ? OffsetSpec.maxTimestamp()
            : OffsetSpec.forTimestamp(Long.parseLong(place));
        Map wanted = new HashMap();
        for (int partition = 0; partition < partitions; partition++) {
            wanted.put(new TopicPartition(topic, partition), spec);
        }
        Map found = (Map) client.listOffsets(wanted, new ListOffsetsOptions(IsolationLevel.READ_COMMITTED)).all().get();
        List offsets = new ArrayList();
        for (int partition = 0; partition < partitions; partition++) {
            ListOffsetsResult.ListOffsetsResultInfo info =
                (ListOffsetsResult.ListOffsetsResultInfo) found.get(new TopicPartition(topic, partition));
            offsets.add(new long[] {info.offset(), info.timestamp()});
        }
        return offsets;
    }
}
